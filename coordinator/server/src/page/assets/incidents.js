// Incidents, each as a timeline from the fault to its verdict.

import { read } from "./api.js";
import { h, redraw } from "./dom.js";
import { percent, sentence, span, words } from "./format.js";
import { Folds, empty, heading, pill, timeline } from "./widgets.js";

const FAULTS = { nan: "NaN", slow: "Slowness" };
/** A verdict can still gain a cost or a rule, but seldom. */
const STALE_MILLIS = { open: 1000, closed: 10_000 };

const folds = new Folds((it) => !it.verdict);
/** By id: `{report, askedAt}`, for those that are unfolded. */
let details = new Map();

export function incidents({ incidents, now }) {
  details = new Map(folds.opened(incidents).map((it) => [it.id, fresh(it, now)]));
  const open = incidents.filter((it) => !it.verdict).length;
  const none = empty("No incidents", "When a node fails, what was tried and found is shown here.");
  return [
    heading("Incidents", incidents.length > 0 && `${open} open, ${incidents.length} in all`),
    incidents.length ? folds.view(incidents, (it) => summary(it, now), body) : none,
  ];
}

function fresh({ id }, now) {
  const known = details.get(id) ?? { askedAt: -Infinity };
  if (now - known.askedAt >= STALE_MILLIS[known.report?.verdict ? "closed" : "open"]) {
    known.askedAt = now;
    // A failure shows in the banner, and this is asked again.
    const keep = (report) => ((known.report = report), redraw());
    read(`admin/v1/incidents/${encodeURIComponent(id)}`).then(keep, () => {});
  }
  return known;
}

function summary(it, now) {
  const fault = Object.hasOwn(FAULTS, it.fault) ? FAULTS[it.fault] : sentence(words(it.fault));
  return [
    h("div", null,
      h("b", null, fault), ` on ${it.node} `, it.drill && h("span.tag", null, "drill"),
      h("small", null, `${it.id} · ${span(now - it.opened_unix_millis)} ago · ${it.model}`)),
    verdict(it),
  ];
}

function verdict({ verdict, action }) {
  if (!verdict) return pill("open", "warn");
  if (action) return pill("needs you", "bad");
  return verdict === "unknown" ? pill("cause unknown", "idle") : pill(`${verdict} blamed`, "good");
}

function body({ id }) {
  const it = details.get(id).report;
  if (!it) return h("small", null, "Loading…");
  const moments = it.timeline.map(({ unix_millis, what }, index, all) => ({
    when: offset(unix_millis - it.opened_unix_millis),
    what,
    tone: index === 0 ? "bad" : index === all.length - 1 && (it.verdict ? "good" : "warn"),
  }));
  const experiments = it.experiments.map(({ failures, runs, kernels_off: off }) =>
    h("p", null, `${failures} of ${runs} runs failed with ${off.join(", ") || "nothing"} off`));
  const cost = it.speed_cost;
  const facts = [
    ["To do", it.action && h("b.toned.bad", null, it.action)],
    ["Tried", experiments.length > 0 && experiments],
    ["Blamed", it.kernel ?? it.request_id],
    ["Remedy", it.remedy],
    ["Rule", it.off_for_class && `off for this model on every ${it.device_class} node`],
    ["Cost", cost != null && `generating is ${percent(Math.abs(cost))} ${cost < 0 ? "faster" : "slower"}`],
  ].filter(([, value]) => value);
  const fact = ([name, value]) => [h("dt", null, name), h("dd", null, value)];
  return [timeline(moments), facts.length > 0 && h("dl.facts", null, facts.map(fact))];
}

function offset(millis) {
  return `+${millis < 90_000 ? `${(millis / 1000).toFixed(1)} s` : span(millis)}`;
}
