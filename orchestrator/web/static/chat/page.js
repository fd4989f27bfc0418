// The chat page, which joins its parts.

import { h, redraw } from "../shared/dom.js";
import { monitor } from "../shared/monitor.js";
import { forThisTab } from "../shared/storage.js";
import { empty, failure, icon, loading } from "../shared/widgets.js";
import { chatComposer } from "./composer.js";
import { Library } from "./library.js";
import { paced } from "./paced.js";
import { ModelPicker } from "./picker.js";
import { chatSettings } from "./settings.js";
import { chatSidebar } from "./sidebar.js";
import { Thread } from "./thread.js";
import { chatToast } from "./toast.js";

const SUGGESTIONS = ["Why is the sky blue?", "Write a haiku about compilers.", "Reverse a list in Python."];

export function chatPage() {
  let listError = null;
  let restored = null;

  const paint = paced(draw);
  const library = new Library(paint);
  let conversation = library.create();

  const toast = chatToast(() => composer.focus());
  const picker = new ModelPicker(paint, toast.say);
  const settings = chatSettings();
  const composer = chatComposer({ send: ask, stop: () => conversation.stop(), say: toast.say });
  const sidebar = chatSidebar(library, { open: reopen, remove });
  const opening = h("div");
  const thread = new Thread(opening, { ask, leaveOut: (turn, leftOut) => conversation.leaveOut(turn, leftOut) });
  const notices = h("div.notices");
  const announcer = h("p.unseen", { role: "status" });

  const listToggle = toggle("menu", "Conversations", "conversations", showList);
  const settingsToggle = toggle("settings", "Settings", "settings", showSettings);
  const fresh = h("button", { onclick: () => show(library.create()) }, icon("plus"), h("span.roomy", "New chat"));
  const toolbar = h("div.toolbar", h("h1.unseen", "Chat"), listToggle, picker.element, h("span.pushed"), settingsToggle, fresh);
  const element = h(
    "section.chat",
    { ondragover: onFiles(() => {}), ondrop: onFiles(composer.attach) },
    sidebar.element,
    h("div.backdrop", { onclick: () => showList(false) }),
    h("div.talk", toolbar, settings.element, thread.element, notices, toast.element, composer.element, announcer),
  );

  function draw() {
    if (library.isDeleted(conversation.id)) setConversation(library.create());
    const ready = Boolean(picker.name);
    opening.hidden = conversation.shown.length > 0 && !listError && (ready || !picker.cards);
    redraw(opening, [listError?.message, picker.cards?.length, ready], () => {
      if (listError) return failure(listError, () => open(new URLSearchParams()));
      if (!picker.cards) return loading("Looking for models…");
      return ready ? invitation() : noModels(picker.cards.some((card) => !card.capabilities));
    });
    thread.update(conversation);
    sidebar.update(conversation.id);
    composer.update({ running: conversation.running, ready, sees: picker.sees });
    const unseen = ready && !picker.sees && conversation.shown.some((turn) => turn.pictures?.length);
    const texts = [library.trouble && notKept(library.trouble), unseen && `${picker.name} cannot see, so it will not be sent the pictures.`];
    redraw(notices, texts, () => texts.filter(Boolean).map((text) => h("p.notice.warning", { role: "status" }, text)));
  }

  function showSettings(shown) {
    settings.element.hidden = !shown;
    settingsToggle.ariaExpanded = String(shown);
  }

  /** On a narrow screen. A wide one always shows it. */
  function showList(shown) {
    const hadFocus = sidebar.element.contains(document.activeElement);
    element.classList.toggle("listing", shown);
    listToggle.ariaExpanded = String(shown);
    if (shown) sidebar.element.querySelector("[aria-current], .title, input").focus();
    else if (hadFocus) listToggle.focus();
  }

  function setConversation(next) {
    conversation = next;
    forThisTab.set("conversation", next.id);
    picker.choose(next.turns.at(-1)?.request.model);
  }

  function show(next) {
    setConversation(next);
    showList(false);
    composer.focus();
    draw();
  }

  async function reopen(id) {
    show((await library.open(id)) ?? conversation);
  }

  function remove(id) {
    const [wasOpen, undo] = [id === conversation.id, library.delete(id)];
    showList(false);
    toast.say(`Deleted “${library.title(id)}”.`, () => {
      undo();
      if (wasOpen) reopen(id);
    });
    toast.focus();
  }

  /** Says whether the question was sent. */
  function ask(what) {
    if (!settings.element.checkValidity()) showSettings(true);
    if (conversation.running || !picker.name || !settings.element.reportValidity()) return false;
    const how = { system: settings.system(), sees: picker.sees, request: { model: picker.name, ...settings.sampling() } };
    conversation.ask(what, how).then((outcome) => report(what, outcome));
    toast.clear();
    announcer.textContent = "";
    draw();
    thread.followEnd();
    composer.focus();
    return true;
  }

  function report({ question, instead }, { turn, accepted, undo }) {
    draw();
    if (accepted) announcer.textContent = turn.content;
    else thread.viewOf(instead)?.triedInVain(question, turn.error);
    if (undo) toast.say(question === instead.question ? "The earlier answer was replaced." : "The question and all after it were replaced.", undo);
  }

  function invitation() {
    const buttons = SUGGESTIONS.map((question) => h("button", { onclick: () => ask({ question }) }, question));
    return empty("Ask anything", "Under each reply, Inspect shows exactly what the model read, and why it stopped.", buttons);
  }

  async function listModels(options) {
    const error = await picker.refresh(options).catch((error) => error);
    if (!error || !options?.quiet) listError = error;
    paint();
  }

  /** The conversation that this tab had open. */
  async function restore(listing) {
    await Promise.all([library.load(), listing]);
    const kept = await library.open(forThisTab.get("conversation"));
    setConversation(kept && !conversation.turns.length ? kept : conversation);
  }

  async function open(query) {
    const listing = listModels();
    await Promise.all([listing, (restored ??= restore(listing))]);
    picker.choose(query.get("model"));
    if (query.size && location.hash.startsWith("#/chat")) history.replaceState(null, "", "#/chat");
    draw();
    if (!element.contains(document.activeElement)) composer.focus();
  }

  monitor.listen(() => picker.cards && !element.hidden && !monitor.error && listModels({ quiet: true }));
  addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.defaultPrevented || event.isComposing) return;
    if (element.hidden || document.querySelector("dialog[open]")) return;
    if (element.classList.contains("listing")) showList(false);
    else conversation.stop();
  });
  draw();
  return { element, open };
}

function toggle(symbol, label, controlled, show) {
  const onclick = () => show(button.ariaExpanded !== "true");
  const button = h("button", { "aria-expanded": "false", "aria-controls": controlled, onclick }, icon(symbol), h("span.roomy", label));
  return button;
}

/** A handler for a drag, which leaves one of text to the browser. */
function onFiles(take) {
  return (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  };
}

function notKept(error) {
  if (error.name === "QuotaExceededError") return "This browser's storage is full, so not everything is being saved. Export or delete some conversations.";
  return "This browser does not let the page save conversations. Export what you want to keep before you leave.";
}

function noModels(someUnknown) {
  const gallery = h("a.button.primary", { href: "#/gallery" }, "Open the gallery");
  if (!someUnknown) return empty("No model can chat yet", "Install one, or put a GGUF file in the models folder.", gallery);
  const text = "Some of your models cannot be read, or are not downloaded yet. Load one to find out, or install another.";
  return empty("No model can chat yet", text, h("a.button", { href: "#/models" }, "See why"), gallery);
}
