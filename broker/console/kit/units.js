// Times and sizes as the command line takes them: `7d`, `1.5G`.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
const DAY = 24 * 60 * MINUTE;
export const MIB = 2 ** 20;

/** @typedef {{ units: Record<string, number>, written: string[], example: string }} Scale */

/** In milliseconds. @type {Scale} */
export const TIME = {
  units: { ms: 1, s: SECOND, m: MINUTE, min: MINUTE, h: 60 * MINUTE, d: DAY, w: 7 * DAY, y: 365 * DAY },
  written: ["d", "h", "m", "s", "ms"],
  example: "a time such as 30s, 10m, 3h or 7d",
};

const SIZES = ["k", "m", "g", "t"].flatMap((letter, index) =>
  ["", "b", "i", "ib"].map((ending) => [letter + ending, 1024 ** (index + 1)]),
);

/** In bytes. @type {Scale} */
export const SIZE = {
  units: { b: 1, ...Object.fromEntries(SIZES) },
  written: ["T", "G", "M", "K", "B"],
  example: "a size such as 512K, 10M or 2G",
};

/** A number without a unit counts `bare`. Returns undefined for anything that is not such an amount.
 * @param {Scale} scale @param {string} text @param {number} bare */
export function parseAmount({ units }, text, bare) {
  const [, number, unit] = /^(-?(?:\d[\d_]*\.?\d*|\.\d+))\s*([a-z]*)$/.exec(text.trim().toLowerCase()) ?? [];
  if (number === undefined || (unit && !Object.hasOwn(units, unit))) return undefined;
  return Number(number.replaceAll("_", "")) * (unit ? units[unit] : bare);
}

/** In the largest unit that gives it exactly. @param {Scale} scale @param {number} amount */
export function writeAmount({ units, written }, amount) {
  const unit = written.find((name) => amount % units[name.toLowerCase()] === 0);
  return amount && unit ? `${amount / units[unit.toLowerCase()]}${unit}` : String(amount);
}
