// Throughput and latency. The pointer or the arrow keys read off one moment in all three charts.

import { ceiling, plot } from "./chart.js";
import { h, redraw } from "./dom.js";
import { NOTHING, millis, number, span, time } from "./format.js";
import { choices, heading } from "./widgets.js";

const RANGES = { "5 minutes": "recent", "1 hour": "hour" };
/** A young coordinator's few steps are not stretched over the whole width. */
const FEWEST_SLOTS = 30;

let range = "5 minutes";
/** How many steps before the latest the reader points at, or null. */
let back = null;

export function traffic({ traffic, incidents, now }) {
  const { steps, step_seconds: seconds } = traffic[RANGES[range]];
  const slots = Math.max(FEWEST_SLOTS, steps.length);
  const width = slots * seconds * 1000;
  const events = incidents
    .map((it) => 1 - (now - it.opened_unix_millis) / width)
    .filter((share) => share >= 0 && share <= 1);
  const frame = { slots, width, events, cursor: back == null ? null : 1 - back / (slots - 1) };
  const waits = (field) => ({
    line: steps.map((it) => it[field]?.p50),
    faint: steps.map((it) => it[field]?.p95),
    show: millis,
  });
  const rates = {
    line: steps.map((it) => it.tokens / seconds),
    faint: [],
    show: (rate) => (rate == null ? NOTHING : `${number(rate)} tok/s`),
  };
  const moment = back == null ? "through this coordinator" : `at ${time(now - back * seconds * 1000)}`;
  return [
    heading("Traffic", moment, choices("Range", Object.keys(RANGES), range, (it) => (range = it))),
    h("div.charts", null,
      chart("Throughput", "busy", rates, frame),
      chart("Time to first token", "first", waits("first_token_millis"), frame),
      chart("Time between tokens", "next", waits("next_token_millis"), frame)),
  ];
}

function chart(title, tone, { line, faint, show }, frame) {
  const { slots, width, events } = frame;
  const top = ceiling([...line, ...faint].filter(Boolean));
  const isQuiet = !line.some(Boolean);
  const pointed = (values) => {
    if (back != null) return values[values.length - 1 - back];
    return values.slice(-5).findLast((it) => it != null);
  };
  const legend = faint.length
    ? [h("small", null, "median"), h("small.faint.figure", null, `p95 ${show(pointed(faint))}`)]
    : events.length > 0 && h("small.event", null, "incident");
  return h("figure.chart.card", { class: tone },
    h("figcaption", null,
      h("div", null, h("h3", null, title), h("b.figure", null, show(pointed(line)))),
      h("div.legend", null, legend)),
    h("div.plot", { ...pointing(slots), "aria-label": title, "aria-valuetext": show(pointed(line)) },
      plot({ ...frame, line, faint, top }),
      isQuiet ? h("small.quiet", null, "No requests in this time") : h("small", null, show(top))),
    h("div.axis", null, h("small", null, `${span(width)} ago`), h("small", null, "now")));
}

function pointing(slots) {
  const point = (steps) => {
    const within = steps == null ? null : Math.min(slots - 1, Math.max(0, Math.round(steps)));
    if (within === back) return;
    back = within;
    redraw();
  };
  return {
    role: "slider",
    tabindex: 0,
    "aria-valuemin": 1 - slots,
    "aria-valuemax": 0,
    "aria-valuenow": -back,
    onpointermove: ({ clientX, currentTarget }) => {
      const box = currentTarget.getBoundingClientRect();
      point(((box.right - clientX) / box.width) * (slots - 1));
    },
    onkeydown: (event) => {
      const move = { ArrowLeft: 1, ArrowRight: -1, Home: slots, End: -slots }[event.key];
      if (!move) return;
      event.preventDefault();
      point(back + move);
    },
    onpointerleave: () => point(null),
    onblur: () => point(null),
  };
}
