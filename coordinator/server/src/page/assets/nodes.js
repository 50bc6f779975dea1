// A row for each node, in the order of their names, so that none moves from under the pointer.

import { drain, release } from "./actions.js";
import { sparkline } from "./chart.js";
import { h, redraw } from "./dom.js";
import { NOTHING, bytes, count, millis, number, percent, sentence, sum } from "./format.js";
import { isServing } from "./summary.js";
import { MANY_NODES, choices, empty, heading, meter, pill, toneOf } from "./widgets.js";

const COLUMNS = {
  name: "Node", state: "State", device: "Device", load: "Load",
  memory: "Memory", cache: "KV cache", speed: "Speed", act: h("span.unseen", null, "Action"),
};
const SPARK_STEPS = 30;
/** A node's speed is the mean of so many of the latest steps. */
const SPEED_STEPS = 5;

let search = "";
let shown = "All";

export function nodes(fleet) {
  if (!fleet.nodes.length) {
    const command = `lazaret node --join ${location.origin} --model MODEL`;
    return [heading("Nodes"), empty("No node has joined", "Start one beside each GPU.", command)];
  }
  const isDense = fleet.nodes.length > MANY_NODES;
  const listed = isDense ? fleet.nodes.filter(isWanted) : fleet.nodes;
  const top = Math.max(1, ...Object.values(fleet.traffic.nodes).map(busiest));
  const title = ([column, name]) => h("th", { class: column, scope: "col" }, name);
  const table = h("table.nodes", { class: isDense && "dense" },
    h("thead", null, h("tr", null, Object.entries(COLUMNS).map(title))),
    listed.map((node) => rows(node, fleet, top)));
  const part = listed.length < fleet.nodes.length ? `${listed.length} of ` : "";
  return [
    heading("Nodes", `${part}${fleet.nodes.length}`, isDense && filters()),
    listed.length ? table : empty("No node matches"),
  ];
}

const busiest = (steps) => Math.max(...steps.map((it) => it.tokens));
const labelsOf = (node) => Object.entries(node.labels).map((pair) => pair.join("="));

function filters() {
  const oninput = ({ target }) => ((search = target.value.trim().toLowerCase()), redraw());
  const hint = "Name, device, model or label";
  return [
    h("input", { type: "search", size: 26, placeholder: hint, "aria-label": "Find nodes", oninput }),
    choices("Show", ["All", "Not healthy"], shown, (it) => (shown = it)),
  ];
}

function isWanted(node) {
  const known = [node.name, node.state, node.device?.name, node.device?.id, ...labelsOf(node)];
  const text = [...known, ...node.models.map((it) => it.name)].join("\n").toLowerCase();
  return text.includes(search) && (shown === "All" || node.state !== "healthy");
}

function rows(node, fleet, top) {
  const isLost = node.state === "lost";
  const total = (field) => sum(node.models, (it) => it[field]);
  const about = [...labelsOf(node), ...node.models.map((it) => it.name)].join(" · ");
  const live = (cell) => (isLost ? h("span.dim", null, NOTHING) : cell);
  const said = notes(node).map((it) => h("p", null, it));
  return h("tbody", { key: node.name, class: toneOf(node.state) },
    h("tr", null,
      h("th", { scope: "row", title: `${node.address}, version ${node.version}\n${about}` },
        h("b.clip", null, node.name), h("small.second", null, about)),
      h("td.state", null, pill(node.state)),
      h("td.device", null, device(node)),
      h("td.load", null, live(load(total("running"), total("waiting")))),
      h("td.memory", { "data-title": COLUMNS.memory }, live(memory(node))),
      h("td.cache", { "data-title": COLUMNS.cache },
        live(cache(total("kv_tokens_used"), total("kv_tokens")))),
      h("td.speed", null, live(speed(node, fleet.traffic, top))),
      h("td.act", null, button(node, fleet.nodes))),
    said.length > 0 && h("tr.notes", null, h("td.dim", { colspan: 8 }, said)));
}

function device({ device, sensors }) {
  if (!device) return h("span.dim", null, NOTHING);
  const reading = (value, unit) => value != null && `${number(value)} ${unit}`;
  const details = [
    device.id,
    device.engine !== "native" && device.engine,
    reading(sensors?.temperature_celsius, "°C"),
    reading(sensors?.power_watts, "W"),
    reading(sensors?.core_clock_mhz, "MHz"),
  ].filter(Boolean).join(" · ");
  return [
    h("span.clip", { title: `${device.name}\n${device.class}\n${details}` }, device.name),
    h("small.second", null, details),
  ];
}

function load(running, waiting) {
  return [
    h("span.figure.clip", null, number(running), h("small", null, " running")),
    waiting > 0 && h("small.toned.warn", null, `${number(waiting)} waiting`),
  ];
}

function memory({ memory, sensors }) {
  if (!memory?.total_bytes) {
    const used = sensors?.memory_used_bytes;
    return used ? h("span.figure", null, bytes(used)) : h("span.dim", null, NOTHING);
  }
  const used = Math.max(0, memory.total_bytes - memory.free_bytes);
  return gauge(bytes(used), bytes(memory.total_bytes), used / memory.total_bytes);
}

function cache(used, room) {
  if (!room) return h("span.dim", null, NOTHING);
  return gauge(percent(used / room), count(room, "token"), used / room, used > 0.9 * room && "warn");
}

function gauge(part, whole, share, tone) {
  const figures = h("span.figure.clip", null, part, h("small", null, ` of ${whole}`));
  return [figures, meter(share, tone || "busy")];
}

function speed({ name }, { nodes, recent }, top) {
  const steps = Object.hasOwn(nodes, name) ? nodes[name] : [];
  const latest = steps.slice(-SPEED_STEPS);
  const total = (field) => sum(latest, (it) => it[field]);
  const rate = total("tokens") / (latest.length * recent.step_seconds) || 0;
  const gap = total("next_tokens_micros") / total("next_tokens") / 1000;
  const tokens = [...Array(SPARK_STEPS).fill(0), ...steps.map((it) => it.tokens)];
  return h("div", null,
    sparkline(tokens.slice(-SPARK_STEPS), SPARK_STEPS, top),
    h("div", null,
      h("span.figure", null, number(rate), h("small", null, " tok/s")),
      h("small.second", null, gap ? `${millis(gap)} a token` : rate ? NOTHING : "idle")));
}

function notes({ hold, models }) {
  const ofModel = (it) =>
    [
      it.state === "conflict" && "its files differ from the fleet's of that name",
      ["loading", "restarting"].includes(it.state) && it.state,
      it.reason,
      it.cpu_fallback && `on the CPU, since ${it.cpu_fallback}`,
      ...it.drills.map((drill) => `drill: ${drill}`),
    ].filter(Boolean).map((note) => (models.length > 1 ? `${it.name}: ${note}` : sentence(note)));
  return [...(hold ? [`Held by hand (${hold}) until it is released`] : []), ...models.flatMap(ofModel)];
}

function button(node, all) {
  const { name } = node;
  if (node.hold || node.state === "quarantined") {
    return h("button", { "aria-label": `Release ${name}`, onclick: () => release(name) }, "Release");
  }
  const onclick = () => {
    const ready = (it) => it.models.filter((model) => model.state === "ready").map((m) => m.name);
    const elsewhere = all.filter((it) => it !== node && isServing(it)).flatMap(ready);
    drain(name, ready(node).filter((model) => !elsewhere.includes(model)));
  };
  return h("button", { "aria-label": `Drain ${name}`, onclick }, "Drain");
}
