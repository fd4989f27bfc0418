// Why a reply ended, in a headline and a sentence.

import { h } from "../shared/dom.js";
import { counted, withoutFolder } from "../shared/format.js";
import { visible } from "./tokens.js";

/** `[tone, headline, detail]`. */
export function ending(turn) {
  const { explanation, stoppedBy, usage } = turn;
  if (turn.state === "stopped") return ["warn", "You stopped it", "The model had not finished, and the server dropped the work."];
  if (turn.state === "failed") return ["bad", "It failed", turn.error];
  if (turn.finishReason === "length") return cutOff(explanation?.settings, usage);
  if (!stoppedBy) return ["good", "The model ended its turn", "Its grammar was complete, or its backend names no end token."];

  const stop = h("code.stop", visible(stoppedBy));
  const source = new Map(Object.entries(explanation?.stop_sources ?? {})).get(stoppedBy);
  const wrote = (...why) => [`As token ${usage.completion_tokens} it wrote `, stop, ...why, " That is left out of the reply."];
  if (!source) return ["info", "An end token or a stop word ended it", wrote(".")];
  if (source === "vocabulary") return ["good", "The model ended its turn", wrote(", an end token of its own.")];
  if (source === "template") return ["good", "The model ended its turn", wrote(", which closes a turn in its template.")];
  return ["warn", "A stop word ended it", wrote(", which is set in ", place(source), ".")];
}

function cutOff(settings, usage) {
  const limit = settings?.max_tokens;
  if (limit?.value && usage.completion_tokens >= limit.value) {
    const detail = [`It reached max_tokens, which is ${limit.value} in `, place(limit.source), ". Raise that for a whole answer."];
    return ["warn", "It was cut off by max_tokens", detail];
  }
  if (!settings) return ["warn", "It was cut off", "It reached max_tokens, or filled the context."];
  const { value, source } = settings.context_size;
  const where = /:\d+$/.test(source) ? place(source) : ["the model's YAML", source !== "default" && [". It now comes from ", place(source)]];
  const detail = [`Prompt and reply filled all ${counted(value, "token")}. Start a new chat, or raise context_size in `, where, "."];
  return ["warn", "The context is full", detail];
}

function place(source) {
  return source === "request" ? "this request" : h("code", { title: source }, withoutFolder(source));
}
