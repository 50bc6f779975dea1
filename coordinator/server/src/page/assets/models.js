// The fleet's models: how many copies are ready, and how far along the rest are.

import { h } from "./dom.js";
import { byName, bytes, count, percent, some } from "./format.js";
import { MANY_NODES, empty, heading, meter, pill, toneOf } from "./widgets.js";

export function models({ models }) {
  const none = empty("No models", "The fleet places each on nodes that have room for it.",
    "lazaret models add MODEL");
  return [
    heading("Models", models.length || null),
    models.length ? h("ul", null, models.map(model)) : none,
  ];
}

function model(it) {
  const about = [
    it.aliases.length > 0 && `also ${it.aliases.join(", ")}`,
    it.source !== it.name && it.source,
    it.bytes && bytes(it.bytes),
    it.origin === "command-line" && "from the nodes' command lines",
  ].filter(Boolean).join(" · ");
  const copies = it.nodes.toSorted((a, b) => byName(a.node, b.node));
  const ready = copies.filter((copy) => copy.state === "ready");
  const shown = ready.length > MANY_NODES ? copies.filter((copy) => !ready.includes(copy)) : copies;
  return h("li.model", { key: it.name },
    h("div", null, h("b", null, it.name), h("small", null, about)),
    h("div", null, pill(it.state), " ", h("span.figure.dim", null, `${it.ready} of ${it.replicas}`)),
    h("ul.replicas", null,
      shown.length < copies.length && h("li", null, `${count(ready.length, "node")} ready`),
      shown.map(replica)),
    reasons(it).map((reason) => h("p.why", null, reason)));
}

function replica({ node, state, done_bytes: done, total_bytes: total }) {
  const isMoving = ["fetching", "copying"].includes(state) && total > 0;
  const progress = isMoving ? ` ${percent(done / total)}` : "";
  return h("li", { key: node, class: toneOf(state) },
    node,
    state !== "ready" && h("span.toned.figure", null, ` ${state}${progress}`),
    isMoving && meter(done / total));
}

/** Nodes that were passed over matter only while the model lacks copies. */
function reasons({ nodes, passed_over: passedOver, ready, replicas }) {
  const told = [...nodes, ...(ready < replicas ? passedOver : [])].filter((it) => it.detail);
  const groups = [...Map.groupBy(told, (it) => it.detail)];
  return groups.slice(0, 4).map(([detail, own]) => `${some(own.map((it) => it.node))}: ${detail}`);
}
