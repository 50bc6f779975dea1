// What the buttons do. Those that take something out of service ask first.

import { send } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";

const dialog = document.getElementById("confirm");
const toast = document.getElementById("toast");
const WHO = "the status page";
let fading;

const holdOf = (name) => `admin/v1/nodes/${encodeURIComponent(name)}/hold`;

export async function drain(name, onlyHere) {
  const loss = onlyHere.length ? ` No other node is serving ${onlyHere.join(", ")}.` : "";
  const effect = `It gets no new requests until it is released. Its running answers finish.${loss}`;
  if (await confirmed(`Drain ${name}?`, effect, "Drain")) {
    await act(`${name} gets no new requests.`, "PUT", holdOf(name), { hold: "drain" });
  }
}

export function release(name) {
  return act(`${name} is released.`, "DELETE", holdOf(name));
}

export const pause = (id) => steer(id, "pause", "paused");
export const resume = (id) => steer(id, "resume", "resumed");

export async function abort(id) {
  const effect = "The earlier rules come back wherever it has not finished.";
  if (await confirmed(`Abort rollout ${id}?`, effect, "Abort")) await steer(id, "abort", "aborted");
}

function steer(id, verb, done) {
  return act(`Rollout ${id} is ${done}.`, "POST", `admin/v1/rollouts/${id}/${verb}`, { who: WHO });
}

async function act(success, method, path, body) {
  try {
    await send(method, path, body);
    tell(h("p", null, success), 4000);
  } catch (error) {
    tell(h("p.bad", null, `That failed. ${sentence(error.message)}`), 12_000);
  }
  document.dispatchEvent(new Event("refresh"));
}

function tell(message, millis) {
  render(toast, message);
  clearTimeout(fading);
  fading = setTimeout(() => render(toast), millis);
}

function confirmed(question, effect, verb) {
  const answer = (value) => () => dialog.close(value);
  const buttons = [
    h("button", { type: "button", onclick: answer("") }, "Cancel"),
    h("button.primary", { type: "button", onclick: answer("yes") }, verb),
  ];
  const text = [h("h2", { id: "question" }, question), h("p.dim", null, effect)];
  render(dialog, text, h("footer", null, buttons));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
