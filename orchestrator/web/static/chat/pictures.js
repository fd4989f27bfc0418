// Pictures, as the data URLs that a request carries.

import { h } from "../shared/dom.js";
import { openDialog } from "../shared/widgets.js";

const SERVER_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const MAX_BYTES = 2_000_000; // each later request of the conversation carries it again
const SCALED_PIXELS = 2560;

export async function readPicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not a picture that this browser can read. Use a PNG, JPEG, WebP or GIF file.`);
  });
  const blob = SERVER_TYPES.includes(file.type) && file.size <= MAX_BYTES ? file : await asJpeg(bitmap);
  bitmap.close();
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(blob);
  });
}

function asJpeg(bitmap) {
  const scale = Math.min(1, SCALED_PIXELS / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

export function thumbnail(src, index) {
  const alt = `Picture ${index + 1}`;
  const enlarge = () => openDialog("medium", alt, h("img.enlarged", { src, alt }));
  return h("button.thumbnail", { type: "button", onclick: enlarge }, h("img", { src, alt }));
}
