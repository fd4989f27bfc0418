// A picture or a sound, as one token of the prompt.

import { h } from "../shared/dom.js";
import { counted } from "../shared/format.js";

const THUMBNAIL_HEIGHT = 128;

export function mediaToken(media, request) {
  const what = media.type === "image" ? `picture, ${media.width}×${media.height}` : `sound, ${media.seconds} s`;
  const about = `${what}, ${counted(media.tokens, "token")}`;
  return { text: "", about, face: [thumbnail(sentAs(media.part, request)), about] };
}

/** `part` is a path such as `messages[0].content[1]`. */
function sentAs(part, request) {
  const [message, index] = part.match(/\d+/g) ?? [];
  return request?.messages?.[message]?.content?.[index]?.image_url?.url;
}

/** Drawn from the bytes that were sent, so nothing is fetched. */
function thumbnail(url) {
  if (!url?.startsWith("data:")) return null;
  const canvas = h("canvas", { role: "img", "aria-label": "The picture that was sent" });
  const bytes = Uint8Array.from(atob(url.slice(url.indexOf(",") + 1)), (character) => character.charCodeAt(0));
  function draw(bitmap) {
    Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
  }
  createImageBitmap(new Blob([bytes]), { resizeHeight: THUMBNAIL_HEIGHT, resizeQuality: "high" }).then(draw, () => canvas.remove());
  return canvas;
}
