// Calls to the coordinator. Paths are relative, so the page also works under a proxy's prefix.

const KEY = "lazaret-key";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.wantsKey = status === 401 || status === 403;
  }
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

export async function send(method, path, body, signal) {
  const headers = { "content-type": "application/json" };
  if (hasKey()) headers.authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  const response = await fetch(path, {
    method,
    headers,
    signal,
    body: JSON.stringify(body),
    cache: "no-store",
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  throw new Refusal(response.status, said?.error?.message ?? `status ${response.status}`);
}

/** A coordinator that is frozen or cut off refuses nothing, so only a time limit shows it. */
export async function read(path) {
  return (await send("GET", path, undefined, AbortSignal.timeout(15_000))).json();
}

/** The data of each server-sent event, up to `[DONE]`. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part; !(part = await reader.read()).done; ) {
    const lines = (unread + part.value).split("\n");
    unread = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
    }
  }
  throw new Error("The connection ended before the answer did.");
}
