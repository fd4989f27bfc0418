// A turn as it is kept. Every later request repeats a picture, so a kept request only points to it.

import { isRunning } from "./conversation.js";

/** The chances of a reply's tokens are too many to write again and again while it grows. */
export function toStored(turn, turns) {
  // A picture that was sent twice points to its first place, as a later turn may be replaced.
  const places = new Map(pictures(turns).map(([place, url]) => [url, place]).reverse());
  return { ...withUrls(turn, places), ...(isRunning(turn) && { tokens: [] }) };
}

/** Nothing in this tab is writing it, so one that was running has stopped. */
export function fromStored(turn, turns) {
  return { ...withUrls(turn, new Map(pictures(turns))), ...(isRunning(turn) && { state: "stopped" }) };
}

/** Without what only Inspect shows. */
export function bare(turn) {
  return { ...turn, tokens: [], explanation: null, request: { model: turn.request.model } };
}

function pictures(turns) {
  return turns.flatMap((turn) => (turn.pictures ?? []).map((url, index) => [`picture:${turn.id}/${index}`, url]));
}

function withUrls(turn, replacements) {
  const part = (one) => (one.image_url ? { ...one, image_url: { url: replacements.get(one.image_url.url) ?? one.image_url.url } } : one);
  const message = (one) => (Array.isArray(one.content) ? { ...one, content: one.content.map(part) } : one);
  return { ...turn, request: { ...turn.request, messages: turn.request.messages?.map(message) } };
}
