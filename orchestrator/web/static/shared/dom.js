// Building elements. A string always becomes text, never markup.

/** `h("a.button", { href, onclick }, "Go")`. What is null, undefined or false is left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return build(element, rest);
}

export function svg(tag, ...rest) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), rest);
}

export function fill(element, ...children) {
  element.replaceChildren();
  return append(element, children);
}

function build(element, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (!isShown(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The page's policy forbids a style attribute, but not this way to the same end.
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return append(element, rest);
}

function append(element, children) {
  for (const child of children.flat(Infinity)) if (isShown(child)) element.append(child);
  return element;
}

function isShown(value) {
  return value !== null && value !== undefined && value !== false;
}

/** Draws again only if `state` has changed. A control with the same `data-key` keeps the focus. */
export function redraw(element, state, draw) {
  const mark = JSON.stringify(state);
  if (drawn.get(element) === mark) return;
  drawn.set(element, mark);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, draw());
  if (key) [...element.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key)?.focus();
}

const drawn = new WeakMap();

/** Many calls in one frame run `work` once. */
export function oncePerFrame(work) {
  let waiting = false;
  return () => {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      work();
    });
  };
}
