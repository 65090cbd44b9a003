// Live line charts of the last few minutes.

import { useMemo, useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { card, row } from "./parts.js";

/** @typedef {(number | undefined)[]} Values An undefined one leaves a gap. */

const WINDOW_MS = 180_000;
/** An action also refreshes the page, and a rate over the moment since would be noise. */
const RATE_SPAN_MS = 1000;
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [560, 152, 92, 10, 130];

/** The next of 1, 2 and 5 times a power of ten, in multiples of `base`. @param {number} value @param {number} base */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, base];
  return unit * (steps.find((step) => unit * step >= value) ?? base);
}

/**
 * It takes `values` as its next sample whenever `reply` is a new one.
 * @param {{ title: string, names: string[], format: (value: number) => string, reply: object, values: Values,
 *   base?: number, least?: number }} props
 */
export function Chart({ title, names, format, reply, values, base = 1000, least = 1 }) {
  const kept = useRef(/** @type {{ at: number, values: Values }[]} */ ([]));
  const samples = useMemo(() => {
    const at = performance.now();
    kept.current = [...kept.current.filter((sample) => sample.at > at - WINDOW_MS), { at, values }];
    return kept.current;
  }, [reply]);

  const most = Math.max(least, ...samples.flatMap((sample) => sample.values.map((value) => value ?? 0)));
  const [top, now] = [roundUp(most, base), samples[samples.length - 1].at];
  // It starts with a short span, so that there is something to see at once.
  const span = Math.max(30_000, now - samples[0].at);
  const x = (/** @type {number} */ at) => (WIDTH - 2 - ((now - at) / span) * (WIDTH - 2 - LEFT)).toFixed(1);
  const y = (/** @type {number} */ value) => BOTTOM - (value / top) * (BOTTOM - TOP);
  const grid = [0, top / 2, top].flatMap((value) => [
    h("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    h("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const lines = names.map((_, series) => {
    const steps = samples.map(({ at, values: { [series]: value } }, index) => {
      const move = samples[index - 1]?.values[series] === undefined ? "M" : "L";
      return value === undefined ? "" : `${move}${x(at)} ${y(value).toFixed(1)}h0`;
    });
    return h("path", { class: `series-${series}`, d: steps.join("") });
  });
  const keys = names.map((name, series) => {
    const value = values[series];
    return h("span", { class: `key series-${series}` }, `${name} ${value === undefined ? "–" : format(value)}`);
  });
  const drawing = h(
    "svg",
    {
      class: "chart",
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": `${title} over the last three minutes`,
    },
    ...grid,
    ...lines.reverse(),
    h("text", { x: LEFT, y: HEIGHT - 4 }, `${Math.round(span / 1000)} s ago`),
    h("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
  );
  return card(title, [row(...keys)], drawing);
}

/** Turns the counters of each new `reply` into rates. A counter falls when a topic is deleted or the broker restarts,
 * and that leaves a gap.
 * @param {object} reply @param {number[]} counters @returns {Values} */
export function useRates(reply, counters) {
  const kept = useRef(/** @type {{ at: number, counters: number[], rates: Values } | undefined} */ (undefined));
  return useMemo(() => {
    const [last, at] = [kept.current, performance.now()];
    if (last && at - last.at < RATE_SPAN_MS) return last.rates;
    const rates = counters.map((counter, index) =>
      last && counter >= last.counters[index] ? ((counter - last.counters[index]) * 1000) / (at - last.at) : undefined,
    );
    kept.current = { at, counters, rates };
    return rates;
  }, [reply]);
}
