// The parts that several sections are built of.

import { h, redraw } from "./dom.js";
import { words } from "./format.js";

/** Past this many nodes, each gets less room. */
export const MANY_NODES = 12;

const TONES = {
  good: "healthy ready done",
  busy: "joining probation running qualifying downloading copying verifying loading starting",
  warn: "suspect quarantined paused short restarting",
  bad: "lost conflict rolled_back refused unavailable failed",
};

/** For the state of a node, a model or a rollout. */
export function toneOf(state) {
  return Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(state)) ?? "idle";
}

export const pill = (text, tone = toneOf(text)) => h("span.pill", { class: tone }, words(text));

export function heading(title, aside, ...controls) {
  return h("div.heading", null, h("h2", null, title), h("small", null, aside), controls);
}

export function empty(title, advice, command) {
  const code = command && h("div", null, h("code", null, command));
  return h("div.empty", null, h("b", null, title), advice, code);
}

export function meter(share, tone = "busy") {
  const vars = { share: Math.min(1, Math.max(0, share || 0)) };
  return h("span.meter", { class: tone, "aria-hidden": "true" }, h("span", { vars }));
}

/** Buttons of which one is pressed. */
export function choices(label, names, chosen, choose) {
  const button = (name) => {
    const onclick = () => (choose(name), redraw());
    return h("button", { "aria-pressed": String(name === chosen), onclick }, name);
  };
  return h("div.choices", { role: "group", "aria-label": label }, names.map(button));
}

export function select(label, names, chosen, choose) {
  const onchange = ({ target }) => (choose(target.value), redraw());
  const option = (name) => h("option", { key: name, value: name, selected: name === chosen }, name);
  return h("select", { "aria-label": label, onchange }, names.map(option));
}

/** `moments` are `{when, what, tone}`. */
export function timeline(moments) {
  const item = ({ when, what, tone }) =>
    h("li", { class: tone }, h("time.figure", null, when), h("span", null, what));
  return h("ol.timeline", { "aria-label": "Timeline" }, moments.map(item));
}

/** A list of entries that fold. It remembers which the reader has opened or closed. */
export class Folds {
  #chosen = new Map();
  #shown = 5;

  /** `isUrgent` says which entries are open at first, and shown however old they are. */
  constructor(isUrgent) {
    this.isUrgent = isUrgent;
  }

  opened(entries) {
    const isOpen = (it, index) => this.#chosen.get(it.id) ?? (index === 0 || this.isUrgent(it));
    return this.#listed(entries).filter(isOpen);
  }

  view(entries, summary, body) {
    const [listed, opened] = [this.#listed(entries), this.opened(entries)];
    const fold = (it) => {
      const open = opened.includes(it);
      const onclick = (event) => {
        event.preventDefault();
        this.#chosen.set(it.id, !open);
        redraw();
      };
      const head = h("summary", { onclick }, summary(it));
      return h("details.entry", { key: it.id, open }, head, open && h("div", null, body(it)));
    };
    const onclick = () => ((this.#shown += 20), redraw());
    const more = h("button.quiet.more", { onclick }, "Show older");
    return [listed.map(fold), listed.length < entries.length && more];
  }

  #listed(entries) {
    return entries.filter((it, index) => index < this.#shown || this.isUrgent(it));
  }
}
