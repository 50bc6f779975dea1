// The first thing that is read: is the fleet well, and if not, where to look.

import { h } from "./dom.js";
import { count, number, some, sum } from "./format.js";
import { MANY_NODES, toneOf } from "./widgets.js";

const SERVING = ["healthy", "probation", "suspect"];

export const isServing = (node) => SERVING.includes(node.state);

export function summary({ nodes, incidents, rollouts }) {
  const title = headline(nodes);
  document.title = `${title} · Lazaret`;
  const replicas = nodes.filter((node) => node.state !== "lost").flatMap((node) => node.models);
  const totals = [
    ["Running", sum(replicas, (it) => it.running)],
    ["Waiting", sum(replicas, (it) => it.waiting)],
    ["Open incidents", incidents.filter((it) => !it.verdict).length, "warn"],
  ];
  const total = ([name, value, tone]) => {
    const figure = h("dd.figure", { class: value && tone && `toned ${tone}` }, number(value));
    return h("div", null, h("dt", null, name), figure);
  };
  const hull = ({ name, state }) =>
    h("span.hull", { key: name, class: toneOf(state), title: `${name}: ${state}` });
  const hulls = { class: nodes.length > MANY_NODES && "dense", "aria-hidden": "true" };
  return [
    h("div", null,
      h("h1", null, title),
      h("p", null, news(nodes, rollouts)),
      h("div.hulls", hulls, nodes.map(hull))),
    h("dl.totals", null, totals.map(total)),
  ];
}

function headline(nodes) {
  const serving = nodes.filter(isServing).length;
  if (!nodes.length) return "Waiting for a node";
  if (!serving) return "No node is serving";
  if (serving < nodes.length) {
    return `${serving} of ${nodes.length} nodes ${serving === 1 ? "is" : "are"} serving`;
  }
  return serving === 1 ? "One node is serving" : `All ${serving} nodes are serving`;
}

function news(nodes, rollouts) {
  const unwell = Map.groupBy(nodes.filter((it) => it.state !== "healthy"), (it) => it.state);
  const states = [...unwell].map(([state, own]) => {
    const standing = state === "probation" ? "on probation" : state;
    return `${some(own.map((it) => it.name), 3)} ${own.length === 1 ? "is" : "are"} ${standing}.`;
  });
  const having = (...states) => rollouts.filter((it) => states.includes(it.state)).length;
  const changes = [[having("qualifying", "running"), "under way"], [having("paused"), "paused"]]
    .filter(([n]) => n)
    .map(([n, state]) => `${count(n, "rollout")} ${n === 1 ? "is" : "are"} ${state}.`);
  const calm = nodes.length ? "Every node is healthy." : "The coordinator is up.";
  return [...(states.length ? states : [calm]), ...changes].join(" ");
}
