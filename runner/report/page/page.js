// Fills in the sections of page.html.

const study = readStudy();
const styles = new Map(distinct(study.items, "recipe").map((name, i) => [name, styleFor(i)]));
const blocks = study.all.filter((item) => item.exchange);
const unticked = new Set();
const find = (selector) => document.querySelector(selector);
const fill = (selector, children) => find(selector).replaceChildren(...children);
const hint = (words) => html("p", { class: "hint" }, words);

const MAPS = [
  { figure: "output", relative: true, label: "Output SQNR, coloured against Gaussian" },
  { figure: "output", label: "Output SQNR, coloured by value" },
  { figure: "weight", label: "Weight SQNR" },
  { figure: "input", label: "Input SQNR" },
  { figure: "token", label: "Worst token's SQNR" },
  { figure: "expert", label: "Worst expert's SQNR" },
].filter((map, i) => i === 0 || known(study.items, map.figure).length);

const TIMES = [
  { figure: "layerTime", caption: "layer time", label: "The whole layer, quantizing included" },
  { figure: "gemmTime", caption: "GEMM time", label: "Its GEMMs alone" },
];

function showHeader() {
  const count = (status) => study.all.filter((item) => item.status === status).length;
  document.title = `${study.title} · fp4run report`;
  fill("#title", [study.title]);
  fill("#counts", [`${counted(distinct(study.items, "layer").length, "layer")}, ` +
    `${counted(styles.size, "recipe")}: ` +
    `${count("done")} done, ${count("failed")} failed, ${count("pending")} pending`]);
  const kernels = distinct(study.items, "kernel").filter(Boolean);
  fill("#kernels", [kernels.join(", ") || "the kernel that ran"]);
  const columnFor = (field) =>
    `${Math.min(extent(study.items.map((item) => item[field].length))[1] + 2, 28)}ch`;
  document.body.style.setProperty("--names", `${columnFor("layer")} ${columnFor("recipe")}`);
  fill("#figure", MAPS.map((map) => html("option", {}, map.label)));
  fill("#block", blocks.map((item) => html("option", {}, blockName(item))));
  fill("#clock", TIMES.map((time) => html("option", {}, time.label)));
  find("#clock").selectedIndex = haveLayerTimes(study.items) ? 0 : 1;
  document.body.classList.toggle("only-gemms", !known(study.all, "layerTime").length);
}

function recipeRow([recipe, own]) {
  const box = html("input", { type: "checkbox", checked: "" });
  box.addEventListener("change", () => {
    unticked[box.checked ? "delete" : "add"](recipe);
    showChosen();
  });
  const [lowest] = sortedBy(known(own, "output"), (item) => item.output);
  const done = own.filter((item) => item.status === "done");
  const number = (text) => html("td", { class: "number" }, text);
  return html("tr", {},
    html("td", {}, html("label", {}, box, swatch(styles.get(recipe)), nameOf(recipe))),
    number(decibels(median(own, "output"))),
    number(decibels(lowest ? lowest.output : NaN)),
    html("td", {}, lowest ? nameOf(lowest.layer) : "–"),
    number(lowest ? `${own.filter((item) => item.bad).length} of ${done.length}` : "–"),
    timeCells(haveLayerTimes(done) ? median(done, "layerTime") : NaN, median(done, "gemmTime")));
}

function panel(family, kind, content) {
  const ops = html("small", {}, distinct(family.items, "op").join(", "));
  return html("div", { class: kind }, html("h3", {}, nameOf(family.name), ops), content);
}

// How a heat map is coloured: the CSS for an item, and the entries of its key.
function colouring(map, items) {
  if (map.relative) {
    const css = (margin) => (Number.isNaN(margin) ? "" : shade(RED_TO_BLUE, 0.5 + margin / 8));
    const key = [["−4 dB", -4], ["−2", -2], ["Gaussian", 0], ["+2", 2], ["+4 dB", 4]];
    return { css: (item) => css(item.margin), key: key.map(([words, at]) => [words, css(at)]) };
  }
  const [least = 0, most = 0] = extent(items.map((item) => item[map.figure]));
  const span = Math.max(most - least, 1);
  const css = (value) => shade(DARK_TO_LIGHT, (value - least) / span);
  const key = [0, 0.25, 0.5, 0.75, 1].map((share) => least + share * span);
  return { css: (item) => css(item[map.figure]), key: key.map((at) => [decibels(at), css(at)]) };
}

function heatCell(item, map, colours) {
  if (!item) return html("td", {});
  const value = item[map.figure], style = Number.isNaN(value) ? "" : colours.css(item);
  const kind = item.status === "failed" ? "failed" : style ? "" : "blank";
  const classes = `cell ${kind} ${item.bad ? "bad" : ""}`;
  return html("td", { class: classes, style, "data-tip": describe(item) },
    item.status === "done" ? decibels(value) : item.status);
}

function heatMap(family, map, colours) {
  const recipes = distinct(family.items, "recipe");
  const layers = groupBy(family.items, (item) => item.layer);
  const row = (layer) => html("tr", {}, html("th", { scope: "row" }, nameOf(layer)), recipes.map(
    (recipe) => heatCell(layers.get(layer).find((item) => item.recipe === recipe), map, colours)));
  const heading = (recipe) => html("th", { scope: "col" }, nameOf(recipe));
  return html("div", { class: "scroll" },
    html("table", { class: recipes.length > 6 ? "map crowded" : "map" },
      html("thead", {}, html("tr", {}, html("th", {}), recipes.map(heading))),
      html("tbody", {}, [...family.depths.keys()].map(row))));
}

function showHeat(families, items) {
  const map = MAPS[find("#figure").selectedIndex], colours = colouring(map, items);
  fill("#key", colours.key.map(([words, style]) => html("span", { style }, words)));
  fill("#heat .panels", families.map((own) => panel(own, "panel", heatMap(own, map, colours))));
}

// The panels are laid out first, and then drawn in.
function showCharts(section, families, draw, isDrawn) {
  const shown = families.filter((family) => family.items.some(isDrawn));
  const panels = shown.map((family) => panel(family, "plot", []));
  const recipes = new Set(shown.flatMap((family) => distinct(family.items, "recipe")));
  const entry = (recipe) => html("span", {}, swatch(styles.get(recipe)), nameOf(recipe));
  fill(`${section} .legend`, [...recipes].map(entry));
  fill(`${section} .panels`, panels.length ? panels : [hint("There are no figures to draw.")]);
  const width = Math.min(...panels.map((own) => own.clientWidth));
  shown.forEach((own, i) => panels[i].append(draw(own, own.items.filter(isDrawn), styles, width)));
}

function line(tag, item, more = "") {
  const output = Number.isFinite(item.output) ? `${decibels(item.output)} dB` : "";
  return html(tag, { class: "line" }, nameOf(item.layer), nameOf(item.recipe),
    html("span", { class: "number" }, output), html("span", { class: "why" }, item.reason),
    html("span", { class: "more" }, more));
}

// A line for each layer, with its other recipes folded away below it.
function linesByLayer(items) {
  return [...groupBy(items, (item) => item.layer).values()].map(([first, ...others]) =>
    others.length ? html("details", {}, line("summary", first, `${others.length} more`),
                         others.map((item) => line("div", item)))
                  : line("div", first));
}

function showReasons(items) {
  const order = (item) => (Number.isNaN(item.margin) ? -Infinity : item.margin);
  const bad = sortedBy(items.filter((item) => item.bad), order);
  const none = known(items, "margin").length ? "No layer is bad." : "No layer can be judged.";
  fill("#reasons .lines", bad.length ? linesByLayer(bad) : [hint(none)]);
  const failed = items.filter((item) => item.status === "failed");
  find("#failures").hidden = !failed.length;
  fill("#failures .lines", linesByLayer(failed));
}

function showChosen() {
  const items = study.items.filter((item) => !unticked.has(item.recipe));
  const families = familiesOf(items);
  showDevices(study.all.filter((item) => !unticked.has(item.recipe)));
  showExchange(blocks[find("#block").selectedIndex]);
  showHeat(families, items);
  showReasons(items);
  const hasError = (item) => Number.isFinite(item.output);
  const time = TIMES[find("#clock").selectedIndex];
  const hasBoth = (item) => hasError(item) && item[time.figure] > 0;
  showCharts("#depth", families, depthChart, hasError);
  showCharts("#time", families, timeChart.bind(null, time), hasBoth);
}

function showTip(event) {
  const tip = find("#tip"), owner = event.target.closest("[data-tip]"), GAP = 14;
  tip.hidden = !owner;
  if (!owner) return;
  tip.textContent = owner.dataset.tip;
  const room = document.documentElement.clientWidth - tip.offsetWidth - GAP;
  const fitsBelow = event.clientY + GAP + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + GAP, room))}px`;
  tip.style.top = `${event.clientY + (fitsBelow ? GAP : -GAP - tip.offsetHeight)}px`;
}

showHeader();
fill("#recipes tbody", [...groupBy(study.items, (item) => item.recipe)].map(recipeRow));
showChosen();
for (const menu of ["#figure", "#clock", "#block"])
  find(menu).addEventListener("change", showChosen);
window.addEventListener("resize", showChosen);
document.body.addEventListener("pointermove", showTip);
document.body.addEventListener("pointerdown", showTip);
