// Data that keeps itself fresh, and what the operator is told when it is not.

import { useEffect, useState } from "../vendor/hooks.js";
import { Refusal } from "./api.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 3000;
const SILENCE = new Refusal(0, "The broker has not answered for several seconds. What is shown may be out of date.");

/** The failure of each loader that has one. @type {Map<object, unknown>} */
const troubles = new Map();
const events = new EventTarget();

/** @param {object} loader @param {unknown} trouble */
function setTrouble(loader, trouble) {
  if (trouble === troubles.get(loader)) return;
  if (trouble === undefined) troubles.delete(loader);
  else troubles.set(loader, trouble);
  events.dispatchEvent(new Event("trouble"));
}

/** @param {string} name @param {() => void} listener */
function useEvent(name, listener) {
  useEffect(() => {
    events.addEventListener(name, listener);
    return () => events.removeEventListener(name, listener);
  }, []);
}

/** Why something on the page is out of date, if anything is. */
export function useTrouble() {
  const [trouble, set] = useState(/** @type {unknown} */ (undefined));
  useEvent("trouble", () => set([...troubles.values()][0]));
  return trouble;
}

/** Has the whole page fetch its data again, as after an action. */
export const refreshAll = () => void events.dispatchEvent(new Event("refresh"));

document.addEventListener("visibilitychange", () => document.hidden || refreshAll());

/**
 * The latest result of `load`. It is called at once, when `inputs` change, after each action, and every two seconds.
 * One that is costly is repeated by time only after a failure, so its `inputs` have to tell when it is out of date.
 * @template T
 * @param {() => Promise<T>} load @param {unknown[]} inputs @returns {T | undefined}
 */
export function useLive(load, inputs, { isCostly = false } = {}) {
  const [data, setData] = useState(/** @type {T | undefined} */ (undefined));
  const [loader] = useState({});
  const [round, setRound] = useState(0);
  useEvent("refresh", () => setRound((count) => count + 1));
  useEffect(() => () => setTrouble(loader, undefined), []);

  useEffect(() => {
    let [isCurrent, timer] = [true, 0];
    const run = async () => {
      if (!isCostly) timer = setTimeout(() => setTrouble(loader, SILENCE), PATIENCE_MS);
      const [outcome] = await Promise.allSettled([(async () => load())()]);
      // An old answer must not replace a newer one.
      if (!isCurrent) return;
      clearTimeout(timer);
      if (outcome.status === "fulfilled") setData(outcome.value);
      setTrouble(loader, outcome.status === "rejected" ? outcome.reason : undefined);
      if (!isCostly || outcome.status === "rejected") timer = setTimeout(() => document.hidden || run(), REFRESH_MS);
    };
    void run();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [round, ...inputs]);
  return data;
}
