// What all charts share: their look, and following the window's size and colour scheme.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export function formatNumber(value) {
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e15) ? Number(value.toPrecision(3)).toExponential() : compact.format(value);
}

export const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(name);

// `x` and `y` are added to the axes' options. The uPlot is also left on the element, as `plot`.
export function chart(element, { height, x, y, ...options }) {
  const size = () => ({ width: element.clientWidth, height });
  const axis = { stroke: colour("--quiet"), grid: { stroke: colour("--line"), width: 1 }, ticks: { show: false } };
  const axes = [{ ...axis, size: 28, space: 70, ...x }, { ...axis, size: 54, ...y }];
  const data = options.series.map(() => []);
  const plot = new uPlot({ ...size(), cursor: { drag: { x: false }, y: false }, axes, ...options }, data, element);
  new ResizeObserver(() => plot.setSize(size())).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  return (element.plot = plot);
}
