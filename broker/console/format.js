// Figures as people read them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
/** @type {[string, number][]} */
const PERIODS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const rate = (value) => `${SHORT.format(value)}/s`;

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${THREE_DIGITS.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export const latency = (seconds) => `${THREE_DIGITS.format(seconds * 1000)} ms`;

/** In the largest unit that shows it exactly. @param {number} seconds */
export function period(seconds) {
  const [unit, length] = PERIODS.find(([, length]) => seconds > 0 && seconds % length === 0) ?? ["s", 1];
  return `${count(seconds / length)} ${unit}`;
}

/** Local time, as a `datetime-local` input writes it; empty beyond what a date can hold. @param {number} ms */
export function localTime(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60000);
  return local.getUTCFullYear() <= 9999 ? local.toISOString().slice(0, 19) : "";
}

/** @param {number} ms */
export const time = (ms) => localTime(ms).replace("T", " ") || "after the year 9999";

/** As text if it is UTF-8, and in hexadecimal if not. @param {string} base64 @param {number} bytesMax */
export function payload(base64, bytesMax) {
  const all = atob(base64.slice(0, Math.ceil(bytesMax / 3 + 1) * 4));
  const [shown, more] = [Uint8Array.from(all.slice(0, bytesMax), (byte) => byte.charCodeAt(0)), all.length > bytesMax];
  let text;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(shown, { stream: more });
  } catch {
    text = [...shown].map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
  }
  return more ? `${text}…` : text;
}
