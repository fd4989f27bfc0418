// The chat page.

import { get } from "../shared/api.js";
import { fill, h, oncePerFrame, redraw } from "../shared/dom.js";
import { forThisBrowser, forThisTab } from "../shared/storage.js";
import { answer, messagesFor, newTurn } from "../shared/turn.js";
import { empty, failure, icon, loading } from "../shared/widgets.js";
import { chatSettings } from "./settings.js";
import { TurnView } from "./turn-view.js";

const SUGGESTIONS = ["Why is the sky blue?", "Write a haiku about compilers.", "Reverse a list in Python."];
const FOLLOW_WITHIN_PX = 80;

export function chatPage() {
  let names = null; // of the models that can chat
  let views = [];
  let running = null; // the AbortController of the reply that is being written

  const settings = chatSettings();
  const model = h("select", { "aria-label": "Model", onchange: () => forThisBrowser.set("model", model.value) });
  const toggle = h(
    "button",
    { "aria-expanded": "false", "aria-controls": "settings", onclick: () => showSettings(settings.element.hidden) },
    icon("settings"),
    h("span.roomy", "Settings"),
  );
  const fresh = h("button", { onclick: startAfresh }, icon("plus"), h("span.roomy", "New chat"));
  const opening = h("div", loading("Looking for models…"));
  const thread = h("div.thread");
  const scroller = h("div.scroller", opening, thread);
  const input = h("textarea", { rows: 1, placeholder: "Ask something", "aria-label": "Message", onkeydown: sendOnEnter });
  const button = h("button.primary");
  const composer = h("form.composer", { onsubmit: sendOrStop }, input, button);
  const announcer = h("p.unseen", { role: "status" });

  const paint = oncePerFrame(() => {
    const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < FOLLOW_WITHIN_PX;
    for (const view of views) view.update(view === views.at(-1) && !running);
    redraw(button, Boolean(running), () => (running ? [icon("stop"), "Stop"] : [icon("send"), "Send"]));
    button.disabled = !running && !names?.length;
    opening.hidden = views.length > 0 && names?.length > 0;
    if (follows && views.length) scroller.scrollTop = scroller.scrollHeight;
  });

  function showSettings(shown) {
    settings.element.hidden = !shown;
    toggle.ariaExpanded = String(shown);
  }

  function add(turn) {
    views.push(new TurnView(turn, retry));
    thread.append(views.at(-1).element);
  }

  function mayAsk() {
    if (!settings.element.checkValidity()) showSettings(true);
    return !running && model.value && settings.element.reportValidity();
  }

  async function ask(question) {
    const [turn, controller] = [newTurn(question), new AbortController()];
    running = controller;
    add(turn);
    if (document.activeElement !== button && matchMedia("(pointer: fine)").matches) input.focus();
    scroller.scrollTop = scroller.scrollHeight;
    fill(announcer);
    paint();
    const messages = messagesFor(settings.system(), views.map((view) => view.turn));
    await answer(turn, { model: model.value, messages, ...settings.sampling() }, controller.signal, paint);
    running = null;
    fill(announcer, turn.content);
    paint();
  }

  function retry() {
    if (!mayAsk()) return;
    const { turn, element } = views.pop();
    element.remove();
    ask(turn.question);
  }

  function sendOrStop(event) {
    event.preventDefault();
    if (running) return running.abort();
    if (!input.value.trim() || !mayAsk()) return;
    ask(input.value);
    input.value = "";
  }

  function sendOnEnter(event) {
    if (event.key === "Escape") running?.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) composer.requestSubmit();
  }

  function startAfresh() {
    running?.abort();
    views = [];
    fill(thread);
    input.focus();
    paint();
  }

  async function open(query) {
    try {
      const cards = (await get("v1/models")).data;
      names = cards.filter((card) => card.capabilities?.includes("chat") ?? true).map((card) => card.id);
    } catch (error) {
      opening.hidden = false;
      return fill(opening, failure(error, () => open(query)));
    }
    const wanted = [query.get("model"), model.value, forThisBrowser.get("model")].find((name) => names.includes(name));
    fill(model, names.map((name) => h("option", { value: name, selected: name === wanted }, name)));
    model.hidden = !names.length;
    if (wanted) forThisBrowser.set("model", wanted);
    if (query.size && location.hash.startsWith("#/chat")) history.replaceState(null, "", "#/chat");
    fill(opening, names.length ? invitation() : noModels());
    if (matchMedia("(pointer: fine)").matches) input.focus(); // on a phone, that opens the keyboard
    paint();
  }

  function invitation() {
    const buttons = SUGGESTIONS.map((text) => h("button", { onclick: () => mayAsk() && ask(text) }, text));
    return empty("Ask anything", "Under each reply, Inspect shows exactly what the model read, and why it stopped.", buttons);
  }

  for (const turn of forThisTab.get("chat") ?? []) {
    add(["waiting", "streaming"].includes(turn.state) ? { ...turn, state: "stopped" } : turn);
  }
  addEventListener("pagehide", () => save(views.map((view) => view.turn)));

  const toolbar = h("div.toolbar", h("h1.unseen", "Chat"), model, h("span.pushed"), toggle, fresh);
  return { element: h("section.chat", toolbar, settings.element, scroller, composer, announcer), open };
}

/** If the browser has no room for all that Inspect shows, the words at least are kept. */
function save(turns) {
  const bare = (turn) => ({ ...turn, tokens: [], explanation: null, request: { model: turn.request.model } });
  if (!forThisTab.set("chat", turns)) forThisTab.set("chat", turns.map(bare));
}

function noModels() {
  const link = h("a.button.primary", { href: "#/gallery" }, "Open the gallery");
  return empty("No model can chat yet", "Install one, or put a GGUF file in the models folder.", link);
}
