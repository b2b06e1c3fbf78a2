// The section on replicas, kernels side by side, verdicts and sustained runs.

// In the order of a trace's figures, after its seconds. The second is the least step of the axis.
const SENSORS = [["GEMM, µs", 0.1], ["clock, MHz", 10], ["power, W", 10],
                 ["temperature, °C", 1]];
const MOST_RUNS = 2000, MOST_TRACES = 24;

const isRejected = ({ run }) => !["", "pass", "pending"].includes(run.verdict);
const placeOf = ({ run }) =>
  [`rank ${run.rank}`, run.host, run.uuid, run.pci].filter(Boolean).join(", ");

function runRow(item) {
  const { run } = item, cell = (text) => html("td", {}, html("bdi", {}, text));
  const number = (text) => html("td", { class: "number" }, text);
  return html("tr", { class: isRejected(item) ? "rejected" : "" },
    html("td", {}, nameOf(item.layer)), html("td", {}, nameOf(item.recipe)), cell(item.kernel),
    number(run.rank < 0 ? "–" : String(run.rank)), [run.host, run.uuid, run.pci].map(cell),
    timeCells(item.layerTime, item.gemmTime), cell(run.throttle),
    cell([run.verdict, run.why].filter(Boolean).join(": ")));
}

function verdictOf(items) {
  const judged = items.filter((item) => item.run.verdict), rejected = judged.filter(isRejected);
  if (rejected.length) return `Rejected: ${[...new Set(rejected.map(placeOf))].join("; ")}`;
  if (judged.some((item) => item.run.verdict === "pending")) return "No verdict yet.";
  return judged.length ? "Every device passes." : "";
}

function sensorChart(items, figure, width) {
  const pointsOf = (item) => item.run.trace.filter((point) => point[figure] !== null);
  const points = items.flatMap(pointsOf), [quantity, leastStep] = SENSORS[figure - 1];
  if (!points.length) return [];
  const axis = (index, step, steps) => ({
    ...linearAxis(points.map((point) => point[index]), step, steps),
    label: (at) => String(Number(at.toPrecision(4))),
  });
  const { chart, x, y } = frame(width, axis(0, 0.1, stepsIn(width, 50)), axis(figure, leastStep, 6),
                                "seconds", quantity);
  for (const item of items.filter((own) => pointsOf(own).length)) {
    const d = `M${pointsOf(item).map((point) => `${x(point[0])} ${y(point[figure])}`).join("L")}`;
    chart.append(svg("path", { class: "trace", stroke: styleFor(item.run.rank).colour, d,
                               "data-tip": placeOf(item) }));
  }
  return chart;
}

function showDevices(all) {
  const items = all.filter((item) => item.run), section = document.querySelector("#devices");
  const fillIn = (selector, children) =>
    section.querySelector(selector).replaceChildren(...children);
  section.hidden = !items.length;
  fillIn("#verdict", [verdictOf(items)]);
  section.querySelector("#verdict").className = items.some(isRejected) ? "rejected" : "";
  fillIn("tbody", sortedBy(items, (item) => !isRejected(item)).slice(0, MOST_RUNS).map(runRow));

  const traced = items.filter((item) => item.run.trace.length);
  fillIn(".legend", [...groupBy(traced, (item) => item.run.rank)].map(([rank, [item]]) =>
    html("span", {}, swatch(styleFor(rank)), `rank ${rank} on ${item.run.host}`)));
  const columns = Math.max(1, Math.min(4, Math.floor(section.clientWidth / 290)));
  const width = Math.floor(section.clientWidth / columns) - 12;
  const byItem = groupBy(traced, (item) => `${item.layer}, ${item.recipe}, ${item.kernel}`);
  fillIn(".traces", [...byItem].slice(0, MOST_TRACES).flatMap(([name, own]) => [
    html("h3", {}, html("bdi", {}, name)),
    html("div", {}, SENSORS.flatMap((_, i) => sensorChart(own, i + 1, width)))]));
}
