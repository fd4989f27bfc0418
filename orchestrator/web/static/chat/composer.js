// The box in which a question is written, with its pictures and the Send and Stop button.

import { fill, h, redraw } from "../shared/dom.js";
import { forThisTab } from "../shared/storage.js";
import { icon, iconButton } from "../shared/widgets.js";
import { readPicture, thumbnail } from "./pictures.js";

const DOUBLE_CLICK_MS = 300; // a touch screen does not count its taps

/** `send` says whether it took the question. `say` shows a remark. */
export function chatComposer({ send, stop, say }) {
  let state = {};
  let pictures = [];
  let reading = 0;
  let clickedAt = -Infinity;

  const input = h("textarea", {
    rows: 1,
    placeholder: "Ask something",
    "aria-label": "Message",
    oninput: () => forThisTab.set("draft", input.value),
    onkeydown: onEnter(submit),
    onpaste,
  });
  input.value = forThisTab.get("draft") ?? "";
  const chooser = h("input", { type: "file", accept: "image/*", multiple: true, hidden: true, onchange: onchosen });
  const clip = iconButton("picture", "Attach pictures", () => chooser.click());
  const button = h("button.primary", { type: "button", onclick });
  const tray = h("div.pictures");

  function submit() {
    if (state.running || reading || !(input.value.trim() || pictures.length)) return;
    if (pictures.length && !state.sees) return say("This model cannot see. Choose one that can, or remove the pictures.");
    if (!send({ question: input.value, pictures })) return;
    input.value = "";
    forThisTab.remove("draft");
    show([]);
  }

  function onclick(event) {
    const isSecond = event.detail > 1 || (event.detail === 1 && event.timeStamp - clickedAt < DOUBLE_CLICK_MS);
    clickedAt = event.timeStamp;
    if (!isSecond) (state.running ? stop : submit)();
  }

  function onchosen() {
    attach([...chooser.files]);
    chooser.value = "";
  }

  function onpaste(event) {
    const { files, types } = event.clipboardData;
    // A spreadsheet's cells come as text and as a picture of it.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach([...files]);
  }

  async function attach(files) {
    if (!state.sees) return say("This model cannot see. Choose one that can, to attach a picture.");
    reading++;
    for (const file of files) await readPicture(file).then((url) => show([...pictures, url]), (error) => say(error.message));
    reading--;
    input.focus();
  }

  function show(urls) {
    pictures = urls;
    function remove(index) {
      show(urls.toSpliced(index, 1));
      input.focus();
    }
    fill(tray, urls.map((url, index) => h("div.attached", thumbnail(url, index), iconButton("close", "Remove picture", () => remove(index)))));
  }

  return {
    element: h("div.composer", tray, h("div.line", clip, chooser, input, button)),
    attach,
    /** Not on a phone, where that opens the keyboard. */
    focus: () => document.activeElement !== button && matchMedia("(pointer: fine)").matches && input.focus(),
    update(now) {
      state = now;
      redraw(button, state.running, () => (state.running ? [icon("stop"), "Stop"] : [icon("send"), "Send"]));
      button.disabled = !state.running && !state.ready;
      clip.hidden = !state.sees;
    },
  };
}

/** A handler for keydown. Shift-Enter still starts a new line. */
export function onEnter(work) {
  return (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    work();
  };
}
