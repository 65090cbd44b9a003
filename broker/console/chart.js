// A live line chart of the last few minutes.

import { card, el, show } from "./dom.js";

const WINDOW_MS = 180_000;
/** A click also refreshes the page, and a rate over the moment since would be noise. */
const RATE_SPAN_MS = 1000;
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [560, 152, 92, 10, 130];

/** @param {string} tag @param {Record<string, string | number>} attributes */
function svg(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, String(value)));
  node.textContent = text;
  return node;
}

/** The next of 1, 2 and 5 times a power of ten, in multiples of `base`. @param {number} value @param {number} base */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, base];
  return unit * (steps.find((step) => unit * step >= value) ?? base);
}

export class Chart {
  /** @type {{ at: number, values: (number | undefined)[] }[]} */
  samples = [];
  legend = el("div", { className: "row" });
  drawing = svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" });

  /** @param {string} title @param {string[]} names @param {(value: number) => string} format */
  constructor(title, names, format, { base = 1000, least = 1 } = {}) {
    this.names = names;
    this.format = format;
    this.base = base;
    this.least = least;
    this.drawing.ariaLabel = `${title} over the last three minutes`;
    this.node = card(title, [this.legend], this.drawing);
    this.draw();
  }

  /** An undefined value leaves a gap. @param {...(number | undefined)} values */
  add(...values) {
    const at = performance.now();
    this.samples = [...this.samples.filter((sample) => sample.at > at - WINDOW_MS), { at, values }];
    this.draw();
  }

  draw() {
    const { samples, names, format } = this;
    const most = Math.max(this.least, ...samples.flatMap((sample) => sample.values.map((value) => value ?? 0)));
    const [top, now] = [roundUp(most, this.base), samples.at(-1)?.at ?? 0];
    // It starts with a short span, so that there is something to see at once.
    const span = Math.max(30_000, now - (samples[0]?.at ?? 0));
    const x = (/** @type {number} */ at) => (WIDTH - 2 - ((now - at) / span) * (WIDTH - 2 - LEFT)).toFixed(1);
    const y = (/** @type {number} */ value) => BOTTOM - (value / top) * (BOTTOM - TOP);
    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    const lines = names.map((_, series) => {
      const steps = samples.map(({ at, values: { [series]: value } }, index) => {
        const move = samples[index - 1]?.values[series] === undefined ? "M" : "L";
        return value === undefined ? "" : `${move}${x(at)} ${y(value).toFixed(1)}h0`;
      });
      return svg("path", { class: `series-${series}`, d: steps.join("") });
    });
    const from = svg("text", { x: LEFT, y: HEIGHT - 4 }, `${Math.round(span / 1000)} s ago`);
    const to = svg("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now");
    this.drawing.replaceChildren(...grid, ...lines.reverse(), from, to);
    const keys = names.map((name, series) => {
      const value = samples.at(-1)?.values[series];
      return el("span", { className: `key series-${series}` }, `${name} ${value === undefined ? "–" : format(value)}`);
    });
    show(this.legend, ...keys);
  }
}

/** Turns counters into rates. They fall when a topic is deleted or the broker restarts; that leaves a gap. */
export class Rates {
  /** @type {{ at: number, counters: number[], rates: (number | undefined)[] } | undefined} */
  last;

  /** @param {...number} counters @returns {(number | undefined)[]} */
  next(...counters) {
    const [last, at] = [this.last, performance.now()];
    if (last && at - last.at < RATE_SPAN_MS) return last.rates;
    const rates = counters.map((counter, index) =>
      last && counter >= last.counters[index] ? ((counter - last.counters[index]) * 1000) / (at - last.at) : undefined,
    );
    this.last = { at, counters, rates };
    return rates;
  }
}
