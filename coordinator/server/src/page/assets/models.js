// The fleet's models: how many copies are ready, and how far along the rest are.

import { h } from "./dom.js";
import { byName, bytes, count, number, percent, some } from "./format.js";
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
    it.next_aliases.length > 0 && `${it.next_aliases.join(", ")} once it is ready`,
    it.source !== it.name && (it.source ?? "from the nodes' command lines"),
    it.bytes && bytes(it.bytes),
    it.context && `context of ${number(it.context)}`,
  ].filter(Boolean).join(" · ");
  const copies = it.nodes.toSorted((a, b) => byName(a.node, b.node));
  const ready = copies.filter((copy) => copy.state === "ready");
  const shown = ready.length > MANY_NODES ? copies.filter((copy) => !ready.includes(copy)) : copies;
  return h("li.model", { key: it.name },
    h("div", null, h("b", null, it.name), h("small", null, about)),
    h("div.standing", null, pill(it.state), h("small.figure", null, `${it.ready} of ${it.replicas}`)),
    h("ul.replicas", null,
      shown.length < copies.length && h("li", null, `${count(ready.length, "node")} ready`),
      shown.map(replica)),
    reasons(it).map((reason) => h("p.why", null, reason)));
}

function replica({ node, state, relieved, done_bytes: done, total_bytes: total }) {
  const isMoving = ["downloading", "copying"].includes(state) && total > 0;
  const progress = isMoving ? ` ${percent(done / total)}` : "";
  return h("li", { key: node, class: toneOf(state) },
    node,
    state !== "ready" && h("span.toned.figure", null, ` ${state}${progress}`),
    relieved && h("span.dim", null, " being replaced"),
    isMoving && meter(done / total));
}

/** Nodes that were passed over matter only while the model lacks copies. */
function reasons({ nodes, passed_over: passedOver, ready, replicas }) {
  const told = [...nodes, ...(ready < replicas ? passedOver : [])].filter((it) => it.detail);
  const groups = [...Map.groupBy(told, (it) => it.detail)];
  return groups.slice(0, 4).map(([detail, own]) => `${some(own.map((it) => it.node))}: ${detail}`);
}
