// Numbers in words.

export function bytes(size) {
  if (size >= 1e9) return `${(size / 1e9).toFixed(1)} GB`;
  return `${(size / 1e6).toFixed(size < 1e7 ? 1 : 0)} MB`;
}

export function number(value) {
  return Math.round(value).toLocaleString("en");
}

export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function percent(share) {
  if (share < 0.001) return "<0.1%";
  return `${(share * 100).toFixed(share < 0.1 || (share > 0.99 && share < 0.9995) ? 1 : 0)}%`;
}

export function seconds(milliseconds) {
  return milliseconds < 1000 ? `${number(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

export function duration(totalSeconds) {
  const whole = Math.floor(totalSeconds);
  return whole < 60 ? `${whole} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

/** `/srv/models/a.yaml:3` is `a.yaml:3`. Other text stays whole. */
export function withoutFolder(place) {
  return place.match(/\/([^/]+:\d+)$/)?.[1] ?? place;
}
