// One question and its answer, as plain data that the chat shows, keeps and inspects.

import { stream } from "./api.js";

const RIVALS = 5;
const FOR_INSPECT = ["explanation", "cache", "removed"];
const withoutChances = new Set(); // models whose backend gives no logprobs

export function newTurn(question) {
  return { question, state: "waiting", content: "", reasoning: "", tokens: [], warnings: [] };
}

/** Fills in `turn`, whose state goes from waiting through streaming to done, stopped or failed. */
export async function answer(turn, request, signal, onChange) {
  turn.request = request;
  try {
    await read(turn, signal, onChange).catch((error) => {
      if (error.param !== "logprobs" || withoutChances.has(request.model)) throw error;
      withoutChances.add(request.model);
      return read(turn, signal, onChange);
    });
    turn.state = "done";
  } catch (error) {
    turn.state = signal.aborted ? "stopped" : "failed";
    turn.error = signal.aborted ? null : error.message;
    turn.refused = [400, 413].includes(error.status);
  }
  onChange();
}

async function read(turn, signal, onChange) {
  const chances = withoutChances.has(turn.request.model) ? {} : { logprobs: true, top_logprobs: RIVALS };
  const options = { stream: true, stream_options: { include_usage: true }, include_stopped_by: true, include_explanation: true };
  const began = performance.now();
  for await (const chunk of stream("v1/chat/completions", { ...turn.request, ...chances, ...options }, signal)) {
    if (turn.state === "waiting") turn.state = "streaming";
    for (const name of FOR_INSPECT) if (chunk[name]) turn[name] = chunk[name];
    const choice = chunk.choices[0];
    if (choice?.delta.content || choice?.delta.reasoning_content || choice?.logprobs) {
      turn.lastTokenMs = performance.now() - began;
      turn.firstTokenMs ??= turn.lastTokenMs;
    }
    turn.content += choice?.delta.content ?? "";
    turn.reasoning += choice?.delta.reasoning_content ?? "";
    turn.tokens.push(...(choice?.logprobs?.content ?? []).map(compact));
    if (choice?.finish_reason) Object.assign(turn, { finishReason: choice.finish_reason, stoppedBy: choice.stopped_by });
    turn.usage = chunk.usage ?? turn.usage;
    turn.warnings = chunk.warnings ?? turn.warnings;
    onChange();
  }
}

function compact({ token, logprob, top_logprobs: rivals }) {
  return { text: token, chance: Number(Math.exp(logprob).toPrecision(4)), rivals: rivals?.map(compact) };
}

/** From the first token to the last. Null for a reply too short to time. */
export function tokensPerSecond(turn) {
  const count = turn.tokens.length || turn.usage?.completion_tokens - 1; // the end token is never sent
  const milliseconds = turn.lastTokenMs - turn.firstTokenMs;
  return count > 1 && milliseconds > 0 ? ((count - 1) * 1000) / milliseconds : null;
}
