// A chart for each metric, with a line for each run that the page lists.
import { chart, colour, formatNumber, formatTicks } from "./charts.js";
import { load, poll } from "./poll.js";

const LARGEST = 1e30; // uPlot cannot scale an axis much beyond this
const [container, form] = ["curves", "axis"].map((id) => document.getElementById(id));
const listed = () => [...document.querySelectorAll("[data-run]")].map((element) => element.dataset);
const runs = listed().map(({ run }) => ({ id: run, version: null, metrics: new Map() }));
const plots = new Map();

function formatTime(seconds) {
  const [size, unit] = seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}
const formatX = (x, digits) => (form.elements.x.value === "step" ? formatNumber(x, digits) : formatTime(x));

// Where the steps went back, as after a restore, the later reports replace the earlier ones.
function line(curve) {
  const [xs, ys] = [[], []];
  curve?.[form.elements.x.value].forEach((x, index) => {
    if (x === null || Math.abs(x) > LARGEST) return;
    while (xs.at(-1) >= x) xs.pop(), ys.pop();
    const value = curve.value[index];
    xs.push(x), ys.push(Math.abs(value) > LARGEST ? null : value);
  });
  return [xs, ys];
}

// A point with no neighbour has no line to show it.
function lonePoints(plot, index) {
  const points = plot.data[index].map((y, at) => ({ y, at })).filter(({ y }) => y !== undefined);
  const isDrawn = (i) => (points[i]?.y ?? null) !== null;
  return points.filter((_, i) => isDrawn(i) && !isDrawn(i - 1) && !isDrawn(i + 1)).map(({ at }) => at);
}

function addChart(name) {
  const card = document.getElementById("curve-card").content.firstElementChild.cloneNode(true);
  const element = card.querySelector(".chart");
  card.querySelector("span").textContent = element.dataset.metric = name;
  element.ariaLabel = `${name} over the run`;
  const isMain = listed()[0].metric === name;
  card.classList.toggle("main", isMain);
  container[isMain ? "prepend" : "append"](card);
  const plot = chart(element, {
    height: isMain ? 240 : 150,
    scales: { x: { time: false } },
    x: { values: (_, ticks) => formatTicks(ticks, formatX) },
    y: { values: (_, ticks) => formatTicks(ticks) },
    series: [
      { label: "At", value: (_, x) => (x === null ? "" : formatX(x)) },
      ...runs.map((_, index) => ({
        label: runs.length > 1 ? String(index + 1) : "was",
        stroke: colour(`--line-${index}`),
        width: 2,
        points: { show: false, size: 6, fill: colour(`--line-${index}`), filter: lonePoints },
        value: (_, value) => (value == null ? "" : formatNumber(value)),
      })),
    ],
    cursor: { drag: { x: false }, y: false, hover: { skip: [undefined] } },
  });
  plots.set(name, { plot, card });
}

function draw() {
  for (const name of runs.flatMap((run) => [...run.metrics.keys()])) if (!plots.has(name)) addChart(name);
  for (const [name, { plot, card }] of plots) {
    const lines = runs.map((run) => line(run.metrics.get(name)));
    plot.setData(uPlot.join(lines));
    const values = new Set(lines.flatMap(([, ys]) => ys));
    card.classList.toggle("constant", values.size === 1);
    card.classList.toggle("blank", values.size === Number(values.has(null)));
    const value = runs[0].metrics.get(name)?.value.at(-1);
    if (runs.length === 1) card.querySelector("small").textContent = value == null ? "not finite" : formatNumber(value);
  }
  document.getElementById("no-curves").hidden = plots.size > 0;
}

form.addEventListener("change", draw);
poll(async () => {
  const versions = listed().map(({ version }) => version);
  const changed = runs.map(async (run, index) => {
    if (run.version === versions[index]) return false;
    run.metrics = new Map(Object.entries(await load(`/api/runs/${encodeURIComponent(run.id)}/metrics`, "json")));
    run.version = versions[index];
    return true;
  });
  if ((await Promise.all(changed)).includes(true)) draw();
}, 500);
