// Elements, colours, and the two kinds of chart.

const SVG = document.getElementById("svg").content.firstChild.namespaceURI;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(SVG, tag), attributes, children);
const nameOf = (text) => html("bdi", { class: "name", "data-tip": text }, text);
const timeCells = (layerTime, gemmTime) => [
  html("td", { class: "number whole" }, duration(layerTime)),
  html("td", { class: "number" }, duration(gemmTime))];

// Recipes differ in shape too, for readers who cannot tell the colours apart.
const COLOURS = ["#1f6fb5", "#e0701a", "#1f9468", "#c2374b", "#7d5bb8", "#8a5a3c",
                 "#d566b0", "#4d5663", "#a39a12", "#17a5bd", "#16306e", "#74b33c"];
const SHAPES = [
  (r) => `m${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`,
  (r) => `m${-0.9 * r} ${-0.9 * r}h${1.8 * r}v${1.8 * r}h${-1.8 * r}z`,
  (r) => `m0 ${-1.2 * r}l${1.2 * r} ${2.1 * r}h${-2.4 * r}z`,
  (r) => `m0 ${-1.3 * r}l${1.3 * r} ${1.3 * r}l${-1.3 * r} ${1.3 * r}l${-1.3 * r} ${-1.3 * r}z`,
  (r) => `m0 ${1.2 * r}l${1.2 * r} ${-2.1 * r}h${-2.4 * r}z`,
];
const styleFor = (index) => ({
  colour: COLOURS[index % COLOURS.length],
  shape: SHAPES[index % SHAPES.length],
});

const mark = (style, x, y, radius, attributes) =>
  svg("path", { d: `M${x} ${y}${style.shape(radius)}`, fill: style.colour, ...attributes });
const swatch = (style) => svg("svg", { class: "swatch" }, mark(style, 7, 7, 5, {}));

const RED_TO_BLUE = [[178, 44, 34], [240, 160, 120], [246, 244, 238], [150, 194, 222],
                     [38, 102, 168]];
const DARK_TO_LIGHT = [[84, 30, 90], [190, 70, 84], [240, 160, 100], [252, 240, 200]];

// The CSS for a cell that lies `share` of the way along a ramp.
function shade(ramp, share) {
  const place = Math.min(Math.max(share, 0), 1) * (ramp.length - 1);
  const low = Math.min(Math.floor(place), ramp.length - 2);
  const mix = (from, i) => Math.round(from + (ramp[low + 1][i] - from) * (place - low));
  const rgb = ramp[low].map(mix);
  const dark = 0.3 * rgb[0] + 0.59 * rgb[1] + 0.11 * rgb[2] < 135;
  return `background: rgb(${rgb}); color: ${dark ? "#fff" : "#111"}`;
}

// An axis has ticks, a label for each, and the share of its length at which a value lies.
function linearAxis(values, leastStep, steps) {
  const [least, most] = extent(values), rough = Math.max((most - least) / steps, leastStep);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const pad = Math.max(0.04 * (most - least), 0.6 * leastStep);
  const low = least - pad, high = most + pad, ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) ticks.push(i * step + 0);
  return { ticks, share: (value) => (value - low) / (high - low), label: String };
}

// Linear, unless the times are too far apart for that.
function timeAxis(values, steps) {
  const [least, most] = extent(values);
  if (most < 10 * least) return { ...linearAxis(values, most / 50, steps), label: duration };
  const low = Math.log10(least) - 0.1, high = Math.log10(most) + 0.1, ticks = [];
  for (let power = Math.floor(low); power <= high; power++)
    for (const factor of 3 * (high - low) < steps ? [1, 2, 5] : [1])
      ticks.push(factor * 10 ** power);
  const share = (value) => (Math.log10(value) - low) / (high - low);
  return { ticks: ticks.filter((at) => share(at) >= 0 && share(at) <= 1), share, label: duration };
}

// Charts are drawn at the width that they get, so that their text keeps its size.
const stepsIn = (width, labelWidth) => Math.max(2, (width - 70) / labelWidth);

function frame(width, across, up, caption, quantity = "output SQNR, dB") {
  const height = Math.min(Math.max(0.55 * width, 250), 380);
  const left = Math.max(44, ...up.ticks.map((at) => 23 + 7 * up.label(at).length));
  const right = width - 24, top = 8, bottom = height - 38;
  const x = (value) => left + across.share(value) * (right - left);
  const y = (value) => bottom - up.share(value) * (bottom - top);
  const text = (x, y, anchor, words, more) =>
    svg("text", { x, y, "text-anchor": anchor, ...more }, words);
  const chart = svg("svg", { class: "chart", width, viewBox: `0 0 ${width} ${height}`,
                             role: "img", "aria-label": `${quantity} against ${caption}` },
    up.ticks.flatMap((at) => [
      svg("line", { class: "rule", x1: left, x2: right, y1: y(at), y2: y(at) }),
      text(left - 6, y(at) + 4, "end", up.label(at))]),
    across.ticks.flatMap((at) => [
      svg("line", { class: "rule", x1: x(at), x2: x(at), y1: top, y2: bottom + 4 }),
      text(x(at), bottom + 16, "middle", across.label(at))]),
    text((left + right) / 2, height - 4, "middle", caption),
    text(-(top + bottom) / 2, 11, "middle", quantity, { transform: "rotate(-90)" }));
  return { chart, x, y };
}

function depthAxis(family, width) {
  const layers = [...family.depths.keys()], steps = stepsIn(width, family.numbered ? 40 : 100);
  const axis = linearAxis([...family.depths.values()], 1, steps);
  if (family.numbered) return { ...axis, ticks: axis.ticks.filter((at) => at >= 0) };
  const short = (signs) => (signs.length > 7 ? [...signs.slice(0, 6), "…"] : signs).join("");
  return { ...axis, ticks: axis.ticks.filter((at) => at in layers),
           label: (at) => short([...layers[at]]) };
}

// A layer without a figure breaks its recipe's line.
function tracePath(items, xOf, y) {
  let pen = "M", path = "";
  for (const item of sortedBy(items, xOf)) {
    if (Number.isFinite(item.output)) path += `${pen}${xOf(item)} ${y(item.output)}`;
    pen = Number.isFinite(item.output) ? "L" : "M";
  }
  return path;
}

function depthChart(family, drawn, styles, width) {
  const up = linearAxis(drawn.flatMap((item) => [item.output, item.gaussian]), 1, 8);
  const caption = family.numbered ? "depth" : "layer";
  const { chart, x, y } = frame(width, depthAxis(family, width), up, caption);
  const radius = drawn.length > width / 4 ? 1.6 : drawn.length > 20 ? 2.5 : 4;
  const xOf = (item) => x(family.depths.get(item.layer));
  for (const [level, own] of groupBy(finite(drawn, "gaussian"), (item) => item.gaussian)) {
    const [from, to] = extent(own.map(xOf));
    chart.append(svg("line", { class: "yardstick", stroke: styles.get(own[0].recipe).colour,
                               x1: from - 8, x2: to + 8, y1: y(level), y2: y(level) }));
  }
  for (const [recipe, own] of groupBy(family.items, (item) => item.recipe)) {
    const style = styles.get(recipe), d = tracePath(own, xOf, y);
    if (family.numbered) chart.append(svg("path", { class: "trace", stroke: style.colour, d }));
    for (const item of finite(own, "output"))
      chart.append(mark(style, xOf(item), y(item.output), radius,
                        { class: "point", "data-tip": describe(item) }));
  }
  return chart;
}

function timeChart({ figure, caption }, family, drawn, styles, width) {
  const up = linearAxis(drawn.map((item) => item.output), 1, 8);
  const across = timeAxis(drawn.map((item) => item[figure]), stepsIn(width, 55));
  const { chart, x, y } = frame(width, across, up, caption);
  for (const item of drawn)
    chart.append(mark(styles.get(item.recipe), x(item[figure]), y(item.output), 2.5,
                      { class: "point minor", "data-tip": describe(item) }));
  for (const [recipe, own] of groupBy(drawn, (item) => item.recipe)) {
    const time = median(own, figure), output = median(own, "output");
    const tip = `${recipe}\nmedians: ${decibels(output)} dB, ${duration(time)}`;
    chart.append(mark(styles.get(recipe), x(time), y(output), 6.5,
                      { class: "major", "data-tip": tip }));
  }
  return chart;
}
