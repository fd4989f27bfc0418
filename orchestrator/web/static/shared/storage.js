// What the browser keeps. Names hold the page's path, as one host may serve several Podiums.

export const forThisTab = store("sessionStorage");
export const forThisBrowser = store("localStorage");

/** Storage may be turned off or full, and the page then merely forgets. */
function store(kind) {
  const key = (name) => `podium:${location.pathname}:${name}`;
  return {
    get(name) {
      try {
        return JSON.parse(window[kind].getItem(key(name)));
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        window[kind].removeItem(key(name));
        window[kind].setItem(key(name), JSON.stringify(value));
        return true;
      } catch {
        return false;
      }
    },
  };
}
