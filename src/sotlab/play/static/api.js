// Requests to the playground's server.

import { inPageWords } from "./labels.js";

// The token leaves the address, so that it is in no screenshot or bookmark. This tab alone keeps it.
function takeToken() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (!parameters.has("token")) return;
  sessionStorage.setItem("token", parameters.get("token"));
  parameters.delete("token");
  history.replaceState(null, "", parameters.size ? `#${parameters}` : location.pathname);
}

takeToken();
addEventListener("hashchange", () => {
  takeToken();
  location.reload();
});

const UNREACHABLE = "The playground cannot be reached. Check that `sotlab play` is still running, and any SSH tunnel.";

async function request(path, body, signal) {
  const headers = { authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem("token"))}` };
  const posted = body && { method: "POST", body: JSON.stringify(body) };
  const response = await reaching(fetch(`api/${path}`, { headers, signal, ...posted }));
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  const usual = response.status === 413 ? "That is too long to send. The limit is 1 MB." : `The server answered ${response.status}.`;
  throw new Error(inPageWords(refusal.message ?? usual));
}

const reaching = (promise) =>
  promise.catch((error) => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });

export const ask = async (path, body, signal) => reaching((await request(path, body, signal)).json());

// Calls `onEvent` for each line of the answer. Aborting `signal` hangs up, which stops the engine.
export async function listen(path, body, signal, onEvent) {
  const response = await request(path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reaching(reader.read());
    signal.throwIfAborted();
    if (done) throw new Error(UNREACHABLE);
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line))) {
      if (event.kind === "error") throw new Error(inPageWords(event.message));
      if (event.kind === "end") return;
      onEvent(event);
    }
  }
}
