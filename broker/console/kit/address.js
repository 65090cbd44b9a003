// The page's address, which holds all that a reload or the Back button should keep: searches, orders and pages.

import { useEffect, useState } from "../vendor/hooks.js";

const CHANGED = "hashchange";

const current = () => new URLSearchParams(location.hash.slice(1));

/** Renders its component again whenever the address changes. */
export function useAddress() {
  const [, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener(CHANGED, follow);
    follow();
    return () => removeEventListener(CHANGED, follow);
  }, []);
  return current();
}

/** An empty value removes its key. It adds no step to the history, so Back leaves the page.
 * @param {Record<string, string | number>} changes */
export function changeAddress(changes) {
  const address = current();
  for (const [key, value] of Object.entries(changes)) {
    if (value) address.set(key, String(value));
    else address.delete(key);
  }
  history.replaceState(null, "", `#${address}`);
  dispatchEvent(new Event(CHANGED));
}
