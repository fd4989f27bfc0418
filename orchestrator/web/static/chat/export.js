// A conversation as a file: Markdown to read, or JSON with all that its turns hold.

import { h } from "../shared/dom.js";
import { openDialog } from "../shared/widgets.js";
import { messagesFor } from "./messages.js";
import { toStored } from "./stored-turn.js";

export function offerExport(title, turns) {
  function choice(label, extension, write) {
    function onclick() {
      download(`${title.replace(/[^\p{L}\p{N}]+/gu, " ").trim().slice(0, 60) || "conversation"}.${extension}`, write(title, turns));
      dialog.close();
    }
    return h("button", { onclick, autofocus: extension === "md" }, label);
  }
  const text = h("p", "Markdown is for reading. JSON has the messages as the API takes them, and all that Inspect shows.");
  const { dialog } = openDialog("small", "Export", text, h("div.row.end", choice("Markdown", "md", asMarkdown), choice("JSON", "json", asJson)));
}

function asMarkdown(title, turns) {
  const parts = turns.flatMap((turn) => [
    "## You",
    ...(turn.pictures ?? []).map((url) => `![Picture](${url})`),
    turn.question,
    `## ${turn.request.model}`,
    turn.reasoning && turn.reasoning.trim().replace(/^/gm, "> "),
    turn.content,
    turn.state === "stopped" && "*Stopped.*",
    turn.error && `*Failed: ${turn.error}*`,
  ]);
  return `${[`# ${title}`, ...parts].filter(Boolean).join("\n\n")}\n`;
}

function asJson(title, turns) {
  const opening = turns.at(-1)?.request.messages?.[0];
  const messages = messagesFor(opening?.role === "system" && opening.content, turns, true).filter((one) => one.content);
  return JSON.stringify({ version: 1, title, messages, turns: turns.map((turn) => toStored(turn, turns)) });
}

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
