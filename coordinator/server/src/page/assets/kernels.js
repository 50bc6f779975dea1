// Which kernels are on, on which nodes, and why. Flags are set by model, so it shows one at a time.

import { h, redraw } from "./dom.js";
import { NOTHING, number, some } from "./format.js";
import { MANY_NODES, empty, heading, select } from "./widgets.js";

const DEFAULT = "the default";
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

let chosenModel;
/** The cell that is described below the grid, and is its one stop for Tab. */
let pointed = {};

export function kernels({ nodes }) {
  const loaded = nodes.flatMap((node) => node.models.map((it) => ({ ...it, node: node.name })))
    .filter((it) => Object.keys(it.kernels).length);
  const models = [...new Set(loaded.map((it) => it.name))].sort();
  if (!models.length) {
    return [heading("Kernels"), empty("No kernels yet", "They appear once a node has loaded a model.")];
  }
  const model = models.includes(chosenModel) ? chosenModel : models[0];
  const columns = loaded.filter((it) => it.name === model);
  const names = [...new Set(columns.flatMap((it) => Object.keys(it.kernels)))].sort();
  const grid = names.map((name) =>
    columns.map(({ node, kernels }) => ({ name, node, ...(Object.hasOwn(kernels, name) && kernels[name]) })));
  const cells = grid.flat();
  const current = cells.find((it) => it.name === pointed.name && it.node === pointed.node);
  const isDense = columns.length > MANY_NODES;

  const row = (own) => h("tr", { key: own[0].name },
    h("th", { scope: "row" }, h("code", null, own[0].name)),
    own.map((it) => cell(it, it === (current ?? cells[0]), isDense)));
  const title = ({ node }) => h("th", { scope: "col", title: node }, h("span", null, node));
  const table = { class: isDense && "dense", role: "grid", "aria-label": "Kernels by node", onkeydown };
  const picker = models.length > 1 && select("Kernels of", models, model, (it) => (chosenModel = it));
  return [
    heading("Kernels", picker ? "by node" : model, picker),
    h("div.scroller", null, h("table.kernels", table,
      h("thead", null, h("tr", null, h("th", null, h("span.unseen", null, "Kernel")), columns.map(title))),
      h("tbody", null, grid.map(row)))),
    h("p.readout", null, current ? describe(current) : "Point at a cell for its reason. An outlined kernel is on, but has not run."),
    exceptions(cells),
  ];
}

function cell(it, isTabStop, isDense) {
  const point = () => ((pointed = it), redraw());
  const state = it.on == null ? NOTHING : onOrOff(it);
  const look = it.on == null ? "absent" : !it.on ? "off" : it.dispatches ? "" : "unused";
  const label = isDense ? (look === "off" ? "×" : null) : state;
  const props = { tabindex: isTabStop ? 0 : -1, "aria-label": describe(it) };
  return h("td", { ...props, key: it.node, onfocus: point, onpointerenter: point },
    h("span.cell", { class: `${toneOf(it)} ${look}` }, label));
}

const onOrOff = ({ on }) => (on ? "on" : "off");

function toneOf({ on, reason, blamed, dispatches }) {
  if (on == null) return "idle";
  if (!on) return blamed ? "bad" : "idle";
  if (reason !== DEFAULT) return "busy";
  return dispatches ? "good" : "idle";
}

function describe(it) {
  if (it.on == null) return `${it.node} has no ${it.name}.`;
  return `${it.name} is ${onOrOff(it)} on ${it.node}: ${it.reason}. Dispatches: ${number(it.dispatches)}.`;
}

function exceptions(cells) {
  const unusual = cells.filter((it) => it.on != null && !(it.on && it.reason === DEFAULT));
  const groups = [...Map.groupBy(unusual, (it) => [it.name, it.on, it.reason].join()).values()];
  const item = (own) => h("li", { class: toneOf(own[0]) },
    h("code", null, own[0].name), " is ", h("b", null, onOrOff(own[0])),
    ` on ${some(own.map((it) => it.node))}`, h("span.dim", null, `: ${own[0].reason}`));
  return groups.length > 0 && h("ul.reasons", null, groups.map(item));
}

function onkeydown(event) {
  const [down, right] = MOVES[event.key] ?? [];
  if (down == null) return;
  event.preventDefault();
  const row = event.target.parentNode;
  row.parentNode.rows[row.sectionRowIndex + down]?.cells[event.target.cellIndex + right]?.focus();
}
