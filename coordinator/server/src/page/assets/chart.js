// Lines over time, as SVG that is stretched to its box. A value of null is a gap.

import { h } from "./dom.js";

const BOX = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };

/** The least of 1, 2, 3, 4, 6 and 8 times a power of ten that holds every value. */
export function ceiling(values) {
  const most = Math.max(0, ...values) || 1;
  const power = 10 ** Math.floor(Math.log10(most));
  return [1, 2, 3, 4, 6, 8, 10].find((it) => it * power >= most) * power;
}

/**
 * The last value of each line is at the right edge, and `slots` values fill the width. `events` and
 * `cursor` are shares of the width.
 */
export function plot({ line, faint, slots, top, events, cursor }) {
  const upright = (share) => `M${share * 100} 0V100`;
  return h("svg", BOX,
    h("path.rule", { d: "M0 0H100M0 50H100M0 100H100" }),
    h("path.event", { d: events.map(upright).join("") }),
    h("path.line.faint", { d: stroke(runs(faint, slots, top)) }),
    filled(runs(line, slots, top)),
    cursor != null && h("path.cursor", { d: upright(cursor) }));
}

export function sparkline(values, slots, top) {
  return h("svg.spark.busy", BOX, filled(runs(values, slots, top)));
}

function filled(runs) {
  const area = (run) => `M${run[0][0]} 100L${run.join(" ")}V100Z`;
  return [h("path.area", { d: runs.map(area).join("") }), h("path.line", { d: stroke(runs) })];
}

/** With `h0`, a point that has no neighbours still shows as a dot. */
function stroke(runs) {
  return runs.map((run) => `M${run.join(" ")}h0`).join("");
}

function runs(values, slots, top) {
  const all = [[]];
  values.forEach((value, index) => {
    if (value == null) return all.push([]);
    const x = (index + slots - values.length) / (slots - 1);
    all.at(-1).push([x, 1 - value / top].map((it) => (it * 100).toFixed(2)));
  });
  return all.filter((run) => run.length);
}
