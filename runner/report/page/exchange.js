// The section on a block whose experts are spread over ranks: a timeline, and the traffic.

// In the order of a share's times. All ranks take part in those that are `joint`.
const STAGES = [
  { name: "scan", colour: "#a9b4c2" },
  { name: "input maximum", colour: "#e8b36a", joint: true },
  { name: "quantize", colour: "#74b33c" },
  { name: "pack", colour: "#1f9468" },
  { name: "dispatch", colour: "#e0701a", joint: true },
  { name: "unpack", colour: "#17a5bd" },
  { name: "experts", colour: "#1f6fb5" },
  { name: "middle maximum", colour: "#d566b0", joint: true },
  { name: "down and sums", colour: "#16306e" },
  { name: "combine", colour: "#c2374b", joint: true },
  { name: "final sum", colour: "#7d5bb8" },
];

const blockName = (item) => `${item.layer}, ${item.recipe}, ${item.kernel}, ` +
  `${counted(item.exchange.shares.length, "rank")}${item.exchange.estimated ? " (estimate)" : ""}`;

function bytes(count) {
  const [size, unit] = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]]
    .find(([own]) => count >= own) ?? [1, "bytes"];
  return `${Number((count / size).toPrecision(4))} ${unit}`;
}

// A joint stage begins once the last rank has come to it, and ends for all with the slowest.
function spansOf(shares) {
  let clocks = shares.map(() => 0);
  return STAGES.flatMap((stage, index) => {
    const times = shares.map((share) => share[2 + index] ?? 0);
    const waits = stage.joint && times.some((time) => time > 0);
    const aligned = (values) => (waits ? Array(values.length).fill(Math.max(...values)) : values);
    const starts = aligned(clocks);
    clocks = aligned(starts.map((start, rank) => start + times[rank]));
    return times.map((time, rank) => ({ stage, rank, start: starts[rank], time }));
  }).filter(({ time }) => time > 0);
}

function timeline({ shares, estimated }, spans, width) {
  const ranks = shares.length, end = extent(spans.map((span) => span.start + span.time))[1] ?? 1;
  const across = { ...linearAxis([0, end], end / 100, stepsIn(width, 60)), label: duration };
  const step = 2 ** Math.ceil(Math.log2(Math.max(ranks / 16, 1)));
  const up = { ticks: [...shares.keys()].filter((rank) => rank % step === 0), label: String,
               share: (rank) => 1 - (rank + 0.5) / ranks };
  const { chart, x, y } = frame(width, across, up, estimated ? "estimated time" : "time", "rank");
  const height = Math.min((ranks > 64 ? 1 : 0.8) * (y(1) - y(0)), 36);
  for (const { stage, rank, start, time } of spans) {
    const [experts, rows] = shares[rank];
    const tip = `rank ${rank}: ${counted(experts, "expert")}, ${counted(rows, "row")}\n` +
      `${stage.name} ${duration(time)}${estimated && stage.joint ? " (estimate)" : ""}`;
    chart.append(svg("rect", { x: x(start), width: x(start + time) - x(start), height,
                               y: y(rank) - height / 2, fill: stage.colour, "data-tip": tip }));
  }
  return chart;
}

function trafficMatrix({ traffic, step, shares }) {
  const most = Math.max(1, ...traffic.flat()), size = Math.min(300 / traffic.length, 40);
  const label = (cell) => (size < 20 && cell % 4 ? "" : String(cell * step));
  const ranksIn = (cell) => (step === 1 ? `rank ${cell}`
    : `ranks ${cell * step} to ${Math.min((cell + 1) * step, shares.length) - 1}`);
  const row = (cells, from) => html("tr", {}, html("th", { scope: "row" }, label(from)),
    cells.map((sent, to) => html("td", {
      class: sent ? "" : "blank", style: sent ? shade(DARK_TO_LIGHT, 1 - sent / most) : "",
      "data-tip": `${ranksIn(from)} → ${ranksIn(to)}\n${bytes(sent)}` })));
  return [html("h3", {}, "Tokens sent", html("small", {}, `row to column, up to ${bytes(most)}`)),
    html("table", { class: "map", style: `--cell: ${size}px` },
      html("thead", {}, html("tr", {}, html("th", {}),
        traffic.map((_, to) => html("th", { scope: "col" }, label(to))))),
      html("tbody", {}, traffic.map(row)))];
}

function summaryOf({ estimated, transport, time, rate, imbalance, sent }) {
  const how = estimated ? "Estimate from one device:"
    : transport === "none" ? "Measured on one rank:" : `Measured over ${transport.toUpperCase()}:`;
  return [html("strong", {}, how),
    ` ${duration(time)}, or ${Math.round(rate).toLocaleString("en")} tokens a second. ` +
    `${bytes(sent)} of tokens are sent` +
    (imbalance ? `, and the busiest rank has ${imbalance.toFixed(2)} times the mean's rows.` : ".")];
}

function showExchange(item) {
  const section = document.querySelector("#exchange"), part = (name) => section.querySelector(name);
  section.hidden = !item;
  if (!item) return;
  const spans = spansOf(item.exchange.shares), drawn = new Set(spans.map(({ stage }) => stage));
  part(".summary").replaceChildren(...summaryOf(item.exchange));
  part(".legend").replaceChildren(...[...drawn].map(({ name, colour }) =>
    html("span", {}, swatch({ colour, shape: SHAPES[1] }), name)));
  part(".traffic").replaceChildren(...trafficMatrix(item.exchange));
  part(".timeline").replaceChildren();
  part(".timeline").append(timeline(item.exchange, spans, part(".timeline").clientWidth));
}
