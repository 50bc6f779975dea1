// Rollouts, each track with its stages and the gates of the stage that it is at.

import { abort, pause, resume } from "./actions.js";
import { h } from "./dom.js";
import { count, sentence, some, span, time } from "./format.js";
import { Folds, empty, heading, pill, timeline, toneOf } from "./widgets.js";

const STAGES = ["qualifying", "1 node", "25%", "100%"];
/** In the order in which a stage passes them. */
const GATES = ["faults", "sample", "canaries", "audits", "dispatches", "soak", "speed"];
const MOMENTS_SHOWN = 6;

const isLive = ({ state }) => ["qualifying", "running", "paused"].includes(state);
const folds = new Folds(isLive);

export function rollouts({ rollouts, now }) {
  const live = rollouts.filter(isLive).length;
  const none = empty("No rollouts", "A rollout turns a kernel on or off in stages.",
    "lazaret rollout start KERNEL=on");
  return [
    heading("Rollouts", live > 0 && `${live} under way`),
    rollouts.length ? folds.view(rollouts, (it) => summary(it, now), body) : none,
  ];
}

function summary(it, now) {
  const origin = [`#${it.id}`, `${span(now - it.started_unix_millis)} ago`, it.who, it.why];
  return [
    h("div", null,
      h("b", null, `${it.kernel} ${it.on ? "on" : "off"}`), ` for ${scope(it.selector)}`,
      h("small", null, origin.filter(Boolean).join(" · "))),
    pill(it.state),
  ];
}

function scope({ labels, ...rest }) {
  const parts = [
    ...Object.entries(rest).filter(([, value]) => value).map((pair) => pair.join(" ")),
    ...Object.entries(labels ?? {}).map((pair) => pair.join("=")),
  ];
  return parts.join(", ") || "the whole fleet";
}

function body(it) {
  const moments = it.timeline.slice(-MOMENTS_SHOWN).map(({ unix_millis, what }, index, all) => {
    const [only, ...others] = it.tracks;
    const prefix = others.length || !only ? "" : `${only.model} on ${only.class}: `;
    const tone = index === all.length - 1 && toneOf(it.state);
    return { when: time(unix_millis), what: what.replace(prefix, ""), tone };
  });
  const leftOut = [...Map.groupBy(it.left_out, (site) => site.reason)].map(([reason, own]) =>
    h("small", null, `Left out: ${some(own.map((site) => site.node))} (${reason})`));
  return [it.tracks.map(track), leftOut, timeline(moments), isLive(it) && buttons(it)];
}

function track(it) {
  const isDone = it.state === "done";
  const figures = [
    `${it.cohort.length} of ${count(it.nodes.length, "node")}`,
    it.speed_ratio != null && `${it.speed_ratio.toFixed(2)}× the speed`,
  ];
  return h("div.track", { class: toneOf(it.state) },
    h("header", null,
      h("span", null, h("b", null, it.model), h("span.dim", null, ` on ${it.class}`)),
      h("span.dim.figure", { title: it.cohort.join(", ") }, figures.filter(Boolean).join(" · "))),
    steps("stages", STAGES, isDone ? STAGES.length : STAGES.indexOf(it.stage)),
    GATES.includes(it.gate) && steps("gates", GATES, GATES.indexOf(it.gate), isLive(it)),
    it.reason && h("p", null, h("b.toned", null, `${standing(it)}: `), it.reason));
}

function standing({ state }) {
  return ["qualifying", "running"].includes(state) ? "Waiting" : sentence(state.replace("_", " "));
}

/** A fault or a failed audit ends a stage at once, so the gates before those need not have passed. */
function steps(kind, names, at, areEarlierPassed = true) {
  const step = (name, index) => {
    const isPassed = areEarlierPassed && index < at;
    return h("li", { class: isPassed && "passed", "aria-current": index === at && "step" },
      kind === "gates" && h("span.mark"), sentence(name), isPassed && h("span.unseen", null, " passed"));
  };
  return h("ol", { class: kind, "aria-label": sentence(kind) }, names.map(step));
}

function buttons({ id, state }) {
  const button = (verb, act, look) =>
    h("button", { class: look, "aria-label": `${verb} rollout ${id}`, onclick: () => act(id) }, verb);
  return h("div.buttons", null,
    state === "paused" ? button("Resume", resume) : button("Pause", pause),
    button("Abort", abort, "danger"));
}
