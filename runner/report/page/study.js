// The data, and how it is grouped. Names are the user's text: they are keys only of Maps, and reach
// the document only as text nodes and attribute values.

const FIGURES = ["output", "gaussian", "weight", "input", "token", "expert",
                 "layerTime", "gemmTime", "launches"];
const MOST_FAMILIES = 12;

// An absent figure becomes NaN, and "Infinity" a number. Only finished items' figures count.
function readStudy() {
  const study = JSON.parse(document.getElementById("data").textContent);
  for (const item of study.items) {
    for (const figure of FIGURES)
      item[figure] = item.status === "done" ? Number(item[figure]) : NaN;
    item.margin = item.output - item.gaussian;
  }
  // Further kernels and replicas of an item have its errors, so only the devices' section has them.
  return { ...study, all: study.items, items: study.items.filter((item) => item.first) };
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const distinct = (items, field) => [...new Set(items.map((item) => item[field]))];
const ascending = (a, b) => (a > b) - (a < b);
const sortedBy = (items, keyOf) => [...items].sort((a, b) => ascending(keyOf(a), keyOf(b)));
const known = (items, figure) => items.filter((item) => !Number.isNaN(item[figure]));
const finite = (items, figure) => items.filter((item) => Number.isFinite(item[figure]));

function median(items, figure) {
  const values = known(items, figure).map((item) => item[figure]).sort(ascending);
  return (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
}

function extent(values) {
  const sorted = values.filter(Number.isFinite).sort(ascending);
  return [sorted[0], sorted[sorted.length - 1]];
}

// Layers whose names differ only in their first number are a family, and that number is their
// depth. The others stand together, in the job's order.
function familiesOf(items) {
  const NUMBER = /\d{1,9}/;
  const patternOf = (item) => item.layer.replace(NUMBER, "/"); // no name has a slash
  const alike = [...groupBy(items, patternOf)]
    .filter(([, own]) => distinct(own, "layer").length > 1);
  const patterns = new Set(alike.length > MOST_FAMILIES ? [] : alike.map(([pattern]) => pattern));
  const families = groupBy(items, (item) => (patterns.has(patternOf(item)) ? patternOf(item) : ""));
  return [...families].map(([pattern, own]) => {
    const depthOf = (layer, index) => (pattern ? Number(layer.match(NUMBER)[0]) : index);
    const depths = distinct(own, "layer").map((layer, index) => [layer, depthOf(layer, index)]);
    return {
      name: pattern.replace("/", "*") || (families.size > 1 ? "other layers" : "all layers"),
      numbered: pattern !== "",
      depths: new Map(sortedBy(depths, ([, depth]) => depth)),
      items: own,
    };
  });
}

// Rows of release 0.1.0 have only the GEMM's time, and a resumed result may have both kinds.
const haveLayerTimes = (items) =>
  known(items, "layerTime").length > 0 &&
  known(items, "gemmTime").every((item) => !Number.isNaN(item.layerTime));

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function decibels(value) {
  if (Number.isNaN(value)) return "–";
  if (Number.isFinite(value)) return value.toFixed(1);
  return value > 0 ? "exact" : "−∞";
}

function duration(microseconds) {
  if (!Number.isFinite(microseconds)) return "–";
  const [size, unit] = [[1e6, "s"], [1e3, "ms"]].find(([own]) => microseconds >= own) ?? [1, "µs"];
  return `${Number((microseconds / size).toPrecision(3))} ${unit}`;
}

function describe(item) {
  const labels = { output: "output", gaussian: "Gaussian", weight: "weights", input: "input",
                   token: "worst token", expert: "worst expert" };
  const figures = Object.keys(labels).filter((figure) => Number.isFinite(item[figure]))
    .map((figure) => `${labels[figure]} ${decibels(item[figure])} dB`);
  const launches = item.launches > 0 ? ` in ${counted(item.launches, "kernel")}` : "";
  if (Number.isFinite(item.layerTime)) figures.push(`layer ${duration(item.layerTime)}${launches}`);
  if (Number.isFinite(item.gemmTime)) figures.push(`GEMM ${duration(item.gemmTime)}`);
  const state = item.status === "done" ? figures.join(", ") : item.status;
  return [item.layer, item.recipe, state, item.reason].filter(Boolean).join("\n");
}
