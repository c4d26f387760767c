import { load, poll } from "./poll.js";

const compact = new Intl.NumberFormat("en", { notation: "compact" });
const clock = (seconds, withSeconds) =>
  new Date(seconds * 1000).toTimeString().slice(0, withSeconds ? 8 : 5);

function chart(element) {
  const { unit } = element.dataset;
  const colour = (name) => () => getComputedStyle(element).getPropertyValue(name);
  const size = () => ({ width: element.clientWidth, height: 150 });
  const axis = { stroke: colour("--quiet"), grid: { stroke: colour("--line"), width: 1 }, ticks: { show: false } };
  const plot = new uPlot(
    {
      ...size(),
      cursor: { drag: { x: false }, y: false },
      scales: {
        // A young cluster's few minutes fill the chart, which then grows to the whole hour.
        x: { range: (_, first, last) => [Math.min(first, last - 60), last] },
        y: { range: (_, low, high) => [0, unit ? 100 : Math.max(high * 1.1, 10)] },
      },
      axes: [
        { ...axis, size: 28, space: 70, values: (_, ticks, ...rest) => ticks.map((t) => clock(t, rest[2] < 60)) },
        { ...axis, size: 46, values: (_, ticks) => ticks.map((tick) => compact.format(tick) + unit) },
      ],
      series: [
        { label: "At", value: (_, time) => (time ? clock(time, true) : "") },
        {
          label: "was",
          stroke: colour("--accent"),
          fill: colour("--wash"),
          width: 2,
          points: { show: false },
          value: (_, value) => (value === null ? "" : compact.format(value) + unit),
        },
      ],
    },
    [[], []],
    element,
  );
  new ResizeObserver(() => plot.setSize(size())).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  return (history) => plot.setData([history.time, history[element.dataset.series]]);
}

const updates = [...document.querySelectorAll(".chart")].map(chart);
poll(async () => {
  const history = JSON.parse(await load("/api/history"));
  for (const update of updates) update(history);
}, 5000);
