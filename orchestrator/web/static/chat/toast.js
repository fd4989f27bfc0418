// A passing remark above the composer, which may offer Undo.

import { fill, h } from "../shared/dom.js";
import { iconButton } from "../shared/widgets.js";

const SHOWN_MS = 20_000;

/** `refocus` is called when a button that has the focus goes away. */
export function chatToast(refocus) {
  const element = h("div.toast", { role: "status" });
  let timer = null;

  function clear() {
    const hadFocus = element.contains(document.activeElement);
    clearTimeout(timer);
    fill(element);
    if (hadFocus) refocus();
  }

  function say(text, undo) {
    clear();
    function onclick() {
      clear();
      undo();
    }
    fill(element, h("p", text), undo && h("button", { onclick }, "Undo"), iconButton("close", "Dismiss", clear));
    timer = setTimeout(clear, SHOWN_MS);
  }

  return { element, say, clear, focus: () => element.querySelector("button").focus() };
}
