// A conversation as the messages of a request.

/** A question that has no answer joins the next one, since many templates want the roles to alternate. */
export function messagesFor(system, turns, sees) {
  const messages = system ? [{ role: "system", content: system }] : [];
  let unanswered = [];
  for (const turn of turns.filter((one) => !one.leftOut)) {
    unanswered.push(turn);
    if (!turn.content) continue;
    messages.push(userMessage(unanswered, sees), { role: "assistant", content: turn.content });
    unanswered = [];
  }
  return [...messages, userMessage(unanswered, sees)];
}

function userMessage(turns, sees) {
  const pictures = turns.flatMap((turn) => turn.pictures ?? []);
  const gaps = sees ? [] : pictures.map(() => "[image left out]");
  const text = [...gaps, ...turns.map((turn) => turn.question)].filter(Boolean).join("\n\n");
  if (!sees || !pictures.length) return { role: "user", content: text };
  const parts = pictures.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: text ? [...parts, { type: "text", text }] : parts };
}
