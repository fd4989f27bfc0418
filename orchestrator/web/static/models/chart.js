// One figure over the last two minutes.

import { h, svg } from "../shared/dom.js";
import { number } from "../shared/format.js";
import { HISTORY_MS } from "../shared/monitor.js";

const [WIDTH, HEIGHT] = [400, 100];

/** `points` are `[time, value]`, the newest last. */
export function chart(title, points, colour) {
  const [now, latest] = points.at(-1) ?? [0, 0];
  const peak = Math.max(0, ...points.map(([, value]) => value));
  const x = (time) => (WIDTH * (1 - (now - time) / HISTORY_MS)).toFixed(1);
  const y = (value) => (HEIGHT - 1 - ((HEIGHT - 6) * value) / Math.max(1, peak)).toFixed(1);
  const line = points.map(([time, value]) => `${x(time)},${y(value)}`).join(" ");
  const label = `${title} over the last two minutes: now ${number(latest)}, at most ${number(peak)}`;
  return h(
    "section.panel.chart",
    { "--colour": `var(--${colour})`, "aria-label": title },
    h("div.part-head", h("h2", title), h("b.reading", number(latest))),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      points.length > 1 && svg("polygon", { points: `${x(points[0][0])},${HEIGHT} ${line} ${WIDTH},${HEIGHT}` }),
      svg("polyline", { points: line }),
    ),
    h("p.axis", h("span", "2 min ago"), h("span", `peak ${number(peak)}`), h("span", "now")),
  );
}
