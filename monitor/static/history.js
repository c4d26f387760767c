// The overview's charts of the last hour.
import { chart, colour, formatNumber } from "./charts.js";
import { load, poll } from "./poll.js";

const clock = (seconds, withSeconds) =>
  new Date(seconds * 1000).toTimeString().slice(0, withSeconds ? 8 : 5);

function historyChart(element) {
  const { unit, series } = element.dataset;
  const plot = chart(element, {
    height: 150,
    scales: {
      // A young cluster's few minutes fill the chart, which then grows to the whole hour.
      x: { range: (_, first, last) => [Math.min(first, last - 60), last] },
      y: { range: (_, low, high) => [0, unit ? 100 : Math.max(high * 1.1, 10)] },
    },
    x: { values: (_, ticks, ...rest) => ticks.map((t) => clock(t, rest[2] < 60)) },
    y: { values: (_, ticks) => ticks.map((tick) => formatNumber(tick) + unit) },
    series: [
      { label: "At", value: (_, time) => (time ? clock(time, true) : "") },
      {
        label: "was",
        stroke: colour("--accent"),
        fill: colour("--wash"),
        width: 2,
        points: { show: false },
        value: (_, value) => (value === null ? "" : formatNumber(value) + unit),
      },
    ],
  });
  return (history) => plot.setData([history.time, history[series]]);
}

const updates = [...document.querySelectorAll(".chart")].map(historyChart);
poll(async () => {
  const history = await load("/api/history", "json");
  for (const update of updates) update(history);
}, 2500);
