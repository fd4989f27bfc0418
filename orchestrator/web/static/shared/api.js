// Calls to the server. Paths are relative, so that the page works under a proxy's sub-path.

import { h } from "./dom.js";
import { forThisTab } from "./storage.js";
import { openDialog } from "./widgets.js";

export class ApiError extends Error {
  constructor({ message, code, param }, status) {
    super(message);
    Object.assign(this, { code, param, status });
  }
}

let key = forThisTab.get("key") ?? "";
let asking = null;

/** `quiet` is for polling, which must not ask for the key again and again. */
export async function get(path, options) {
  return (await send(path, options)).json();
}

export async function post(path, body = {}, options = {}) {
  return (await send(path, { ...options, body })).json();
}

/** Each event of a streamed reply. It throws unless the stream comes to its proper end. */
export async function* stream(path, body, signal) {
  const response = await send(path, { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) throw new ApiError({ message: "The connection broke before the reply was complete." });
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      if (!event.startsWith("data: ")) continue;
      const data = JSON.parse(event.slice("data: ".length));
      if (data.error) throw new ApiError(data.error);
      yield data;
    }
  }
}

async function send(path, { body, signal, quiet } = {}) {
  const before = key;
  for (let attempt = 0; ; attempt++) {
    const response = await request(path, body, signal);
    if (response.ok) return response;
    const error = await errorOf(response);
    if (quiet || !["invalid_api_key", "admin_key_needed"].includes(error.code)) throw error;
    if (attempt) useKey(before); // a wrong key must not replace one that does for other calls
    asking ??= askForKey(response.headers.has("x-admin-key-needed"), attempt > 0).finally(() => (asking = null));
    const given = await asking;
    if (!given) throw error;
    useKey(given);
  }
}

function useKey(value) {
  key = value;
  forThisTab.set("key", key);
}

async function request(path, body, signal) {
  // Not Authorization, which a proxy may need for a login of its own. A header holds bytes.
  const headers = key ? { "x-api-key": String.fromCharCode(...new TextEncoder().encode(key)) } : {};
  if (body) headers["content-type"] = "application/json";
  try {
    return await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  } catch {
    signal?.throwIfAborted();
    throw new ApiError({ message: "The server does not answer. Check that Podium is running." });
  }
}

async function errorOf(response) {
  const body = await response.json().catch(() => null);
  const message = `A proxy in front of Podium answered with status ${response.status}. Check that Podium is running.`;
  const error = body?.error?.message ? body.error : { message };
  return new ApiError({ ...error, message: keyTrouble(error.code, response) ?? error.message }, response.status);
}

/** The server's own words are for a program, and speak of headers. */
function keyTrouble(code, response) {
  if (!["invalid_api_key", "admin_key_needed"].includes(code)) return null;
  const wayOut = (flag) => `Try again to enter one. Whoever runs this server has set them with ${flag}.`;
  if (code === "admin_key_needed" || response.headers.has("x-admin-key-needed")) return `This needs an admin key. ${wayOut("--admin-keys")}`;
  return `${key ? "The server no longer accepts your key, and needs another" : "This server needs a key"}. ${wayOut("--api-keys")}`;
}

function askForKey(forAdmin, wasRefused) {
  const input = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const form = h(
    "form.stack",
    {
      onsubmit(event) {
        event.preventDefault();
        dialog.close(input.value.trim());
      },
    },
    h("p", "Enter one of the server's ", h("code", forAdmin ? "--admin-keys" : "--api-keys"), ". It is kept until you close this tab."),
    wasRefused && h("p.notice.error", { role: "alert" }, "That key was not accepted."),
    h("label.field", "Key", input),
    h("div.row.end", h("button.primary", "Continue")),
  );
  const { dialog, closed } = openDialog("small", forAdmin ? "This needs an admin key" : "This server needs a key", form);
  return closed;
}
