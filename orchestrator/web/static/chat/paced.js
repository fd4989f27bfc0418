// Drawing that leaves the browser time for the reader.

const REST_FACTOR = 3;
const MAX_REST_MS = 500;

/** Many calls run `work` once, in a frame. The longer that took, the longer the next one waits. */
export function paced(work) {
  let waiting = false;
  let notBefore = 0;
  function run() {
    const began = performance.now();
    waiting = false;
    work();
    // A timer, so that the cost includes the frame's layout.
    setTimeout(() => (notBefore = performance.now() + Math.min(MAX_REST_MS, REST_FACTOR * (performance.now() - began))));
  }
  return () => {
    if (waiting) return;
    waiting = true;
    setTimeout(() => requestAnimationFrame(run), notBefore - performance.now());
  };
}
