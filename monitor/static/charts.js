// What all charts share: their look, and following the window's size and colour scheme.

const DIGITS = 4;
const MOST_DIGITS = 15;
const compact = []; // by digits, since a format is slow to make

export function formatNumber(value, digits = DIGITS) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e15)) return Number(value.toPrecision(digits)).toExponential();
  compact[digits] ??= new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: digits });
  return compact[digits].format(value);
}

// An axis's labels, with the digits that it takes to tell its ticks apart, as in 10.001M and 10.002M.
export function formatTicks(ticks, format = formatNumber) {
  const isExact = (digits) =>
    ticks.every((tick) => Math.abs(tick.toPrecision(digits) - tick) <= (ticks[1] - ticks[0]) / 20);
  let digits = DIGITS;
  while (ticks.length > 1 && digits < MOST_DIGITS && !isExact(digits)) digits++;
  return ticks.map((tick) => format(tick, digits));
}

// Room for the longest label, at up to 8 pixels a character.
const axisWidth = (_, labels) => Math.max(54, ...(labels ?? []).map((label) => 8 * label.length + 10));

export const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(name);

// `x` and `y` are added to the axes' options. The uPlot is also left on the element, as `plot`.
export function chart(element, { height, x, y, ...options }) {
  const size = () => ({ width: element.clientWidth, height });
  const axis = { stroke: colour("--quiet"), grid: { stroke: colour("--line"), width: 1 }, ticks: { show: false } };
  const axes = [{ ...axis, size: 28, space: 70, ...x }, { ...axis, size: axisWidth, space: 20, ...y }];
  const data = options.series.map(() => []);
  const plot = new uPlot({ ...size(), cursor: { drag: { x: false }, y: false }, axes, ...options }, data, element);
  new ResizeObserver(() => plot.setSize(size())).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  return (element.plot = plot);
}
