// Asks the coordinator for its state every second, and hands that to the sections.

import { Refusal, forgetKey, hasKey, keepKey, read } from "./api.js";
import { chat } from "./chat.js";
import { render } from "./dom.js";
import { byName, time } from "./format.js";
import { incidents } from "./incidents.js";
import { kernels } from "./kernels.js";
import { models } from "./models.js";
import { nodes } from "./nodes.js";
import { rollouts } from "./rollouts.js";
import { summary } from "./summary.js";
import { traffic } from "./traffic.js";
import { pill } from "./widgets.js";

const PAUSE_MILLIS = 1000;
const SECTIONS = { summary, traffic, nodes, models, rollouts, incidents, kernels, chat };
const SOURCES = ["nodes", "traffic", "models", "rollouts", "incidents"];

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");

/** By source, as last heard. Null until then, and while a key is wanted. */
let fleet = null;
let latestLook = 0;
let timer;

async function refresh() {
  clearTimeout(timer);
  const look = ++latestLook;
  const ask = async (source) => [source, await read(`admin/v1/${source}`)];
  const heard = await Promise.all(SOURCES.map(ask)).catch((error) => error);
  if (look !== latestLook) return;
  if (heard.wantsKey) return askForKey(heard.message);
  if (!document.hidden) timer = setTimeout(refresh, PAUSE_MILLIS);
  if (heard instanceof Error) return showTrouble(heard);

  fleet = Object.fromEntries(heard);
  // The coordinator's clock, since the reader's may differ from it.
  fleet.now = fleet.traffic.unix_millis;
  fleet.nodes.sort((a, b) => byName(a.name, b.name));
  showLink("live", "good");
  byId("key-form").hidden = true;
  draw();
}

function draw() {
  main.hidden = !fleet;
  for (const [id, view] of Object.entries(SECTIONS)) render(byId(id), fleet && view(fleet));
}

function showLink(state, tone, trouble) {
  render(byId("link"), pill(state, tone));
  render(byId("trouble"), trouble);
  byId("trouble").hidden = !trouble;
  byId("forget-key").hidden = !hasKey();
  main.classList.toggle("stale", Boolean(trouble));
}

function showTrouble(error) {
  const why = error instanceof Refusal ? `answers: ${error.message}` : "is not answering";
  const age = fleet ? ` This is how things stood at ${time(fleet.now)}.` : "";
  showLink("disconnected", "bad", `The coordinator ${why}.${age} Trying again…`);
  document.title = "Disconnected · Lazaret";
}

function askForKey(refusal) {
  render(byId("key-refusal"), hasKey() && refusal);
  forgetKey();
  fleet = null;
  draw();
  showLink("locked", "idle");
  document.title = "Lazaret";
  byId("key-form").hidden = false;
  byId("key").focus();
}

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  keepKey(byId("key").value.trim());
  event.target.reset();
  refresh();
};
byId("forget-key").onclick = () => (forgetKey(), location.reload());

const theme = document.documentElement.dataset;
theme.theme = localStorage.getItem("lazaret-theme") ?? "system";
byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  theme.theme = theme.theme === "system" || theme.theme === system
    ? { dark: "light", light: "dark" }[system]
    : "system";
  localStorage.setItem("lazaret-theme", theme.theme);
};

document.addEventListener("redraw", draw);
document.addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && byId("key-form").hidden) refresh();
});
refresh();
