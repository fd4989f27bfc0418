// What the browser keeps. Names hold the page's path, as one host may serve several Podiums.

export const forThisTab = store("sessionStorage");
export const forThisBrowser = store("localStorage");

export function storedName(name) {
  return `podium:${location.pathname}:${name}`;
}

/** Storage may be turned off or full, and the page then merely forgets. */
function store(kind) {
  return {
    get(name) {
      try {
        return JSON.parse(window[kind].getItem(storedName(name)));
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        window[kind].removeItem(storedName(name));
        window[kind].setItem(storedName(name), JSON.stringify(value));
        return true;
      } catch {
        return false;
      }
    },
    remove(name) {
      try {
        window[kind].removeItem(storedName(name));
      } catch {}
    },
  };
}
