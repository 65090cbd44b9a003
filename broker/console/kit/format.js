// Figures as people read them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
/** @type {[string, number][]} */
const PERIODS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
  ["second", 1000],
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

/** In the largest unit that shows it exactly. @param {number} ms */
export function period(ms) {
  const [unit, length] = PERIODS.find(([, length]) => ms > 0 && ms % length === 0) ?? ["millisecond", 1];
  return counted(ms / length, unit);
}

/** Local time, as a `datetime-local` input writes it; empty beyond what a date can hold. @param {number} ms */
export function localTime(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60000);
  return local.getUTCFullYear() <= 9999 ? local.toISOString().slice(0, 19) : "";
}

/** @param {number} ms */
export const time = (ms) => localTime(ms).replace("T", " ") || "after the year 9999";

/** @param {string} base64 */
export const decodeBase64 = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** Undefined if it is not UTF-8, or has control characters that no text has.
 * @param {Uint8Array} data @param {boolean} isCut whether it may end within a character */
export function asText(data, isCut) {
  if (data.some((byte) => byte < 9)) return undefined;
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(data, { stream: isCut });
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} data */
export const asHex = (data) => Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
