// A conversation through the same route that clients use. It is kept in this tab's memory only.

import { events, send } from "./api.js";
import { h, render } from "./dom.js";
import { count, millis, number } from "./format.js";
import { empty, heading, select } from "./widgets.js";

const section = document.getElementById("chat");

/** Each is `{question, answer, reasoning, note, error}`. */
let turns = [];
let names = [];
let chosen;
/** Aborts the answer that is being drawn, if there is one. */
let running = null;

const model = () => (names.includes(chosen) ? chosen : names[0]);
const isServed = ({ ready, state }) => ready > 0 && state !== "removing";

export function chat({ models }) {
  names = models.filter(isServed).flatMap((it) => [it.name, ...it.aliases]);
  return view();
}

function view() {
  const clear = () => (running?.abort(), (turns = []), draw());
  const onkeydown = (event) => {
    if (event.key === "Escape") running?.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) event.target.form.requestSubmit();
  };
  const none = names.length
    ? empty("Try a model", "The answer names the node that began it.")
    : empty("No model is ready");
  const log = { role: "log", tabindex: 0, "aria-label": "Conversation", "aria-busy": String(!!running) };
  return [
    heading("Chat", names.length === 1 && model(),
      names.length > 1 && select("Chat with", names, model(), (it) => (chosen = it)),
      turns.length > 0 && h("button.quiet", { onclick: clear }, "Clear")),
    h("div.turns", log, turns.length ? turns.map(exchange) : none),
    h("form", { onsubmit },
      h("textarea", { name: "message", rows: 1, placeholder: "Ask something", "aria-label": "Message", onkeydown }),
      h("button.primary", { disabled: !running && !names.length }, running ? "Stop" : "Send")),
  ];
}

function exchange({ question, answer, reasoning, note, error }) {
  return [
    h("div.turn.user", null, h("p", { dir: "auto" }, question)),
    h("div.turn.answer", null,
      reasoning.trim() && h("p.reasoning", { dir: "auto" }, reasoning.trim()),
      h("p", { dir: "auto" }, answer),
      error ? h("p.toned.bad", null, error) : h("small", null, note)),
  ];
}

/** Only this section, since it is drawn for every token. It follows an answer unless the reader has scrolled away. */
function draw() {
  const log = section.querySelector(".turns");
  if (!log) return;
  const isFollowing = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  render(section, view());
  if (isFollowing) log.scrollTop = log.scrollHeight;
}

async function onsubmit(event) {
  event.preventDefault();
  if (running) return running.abort();
  const question = event.target.message.value.trim();
  if (!question || !names.length) return;
  event.target.reset();
  const earlier = turns.filter((it) => it.answer && !it.error).flatMap((it) => [
    { role: "user", content: it.question },
    { role: "assistant", content: it.answer },
  ]);
  const turn = { question, answer: "", reasoning: "", note: "waiting…" };
  turns.push(turn);
  running = new AbortController();
  draw();
  try {
    await answer(turn, [...earlier, { role: "user", content: question }]);
  } catch (error) {
    if (running.signal.aborted) turn.note = "stopped";
    else turn.error = error.message;
  }
  running = null;
  draw();
}

async function answer(turn, messages) {
  const request = { model: model(), messages, stream: true, stream_options: { include_usage: true } };
  const began = performance.now();
  const response = await send("POST", "v1/chat/completions", request, running.signal);
  const node = response.headers.get("x-lazaret-node");
  let first;
  for await (const { error, choices, usage } of events(response)) {
    if (error) throw new Error(error.message);
    const { content, reasoning_content: reasoning } = choices[0]?.delta ?? {};
    turn.answer += content ?? "";
    turn.reasoning += reasoning ?? "";
    if (content || reasoning) first ??= performance.now();
    turn.note = usage ? `${node} · ${figures(usage.completion_tokens, began, first)}` : node;
    draw();
  }
}

function figures(tokens, began, first) {
  const drawing = performance.now() - first;
  return [
    count(tokens, "token"),
    first && `first in ${millis(first - began)}`,
    tokens > 1 && drawing > 0 && `${number(((tokens - 1) / drawing) * 1000)} tok/s`,
  ].filter(Boolean).join(" · ");
}
