// The kinds of field in a policy's form: how each is written into its input, read back from it, and put into words.

import { bytes, count, period } from "../kit/format.js";
import { parseAmount, SIZE, TIME, writeAmount } from "../kit/units.js";

/**
 * @typedef {object} Field
 * @property {string} key in the policy's JSON, with a dot for a nested one; empty if the field is the whole value
 * @property {string} label
 * @property {"text" | "checkbox" | "select" | "checkboxes"} input
 * @property {(value: any) => any} write gives what the input holds
 * @property {(typed: any) => any} read throws an error that says what is wrong
 * @property {(value: any) => string} describe
 * @property {string} [placeholder]
 * @property {Record<string, string>} [choices] the words for each value
 */

/**
 * What an empty input means: the value that is stored for it, and its words. A field without this has to be filled in.
 * @typedef {[value: number | undefined, words: string]} Blank
 * @typedef {{ blank?: Blank, least?: number, most?: number }} Limits
 */

/** The broker keeps most numbers of a policy in 32 bits. */
const INT_MAX = 2 ** 31 - 1;
const EXACT_MAX = Number.MAX_SAFE_INTEGER;

/**
 * @param {string} key @param {string} label @param {Limits} limits
 * @param {{ parse: (text: string) => number | undefined, write: (value: number) => string,
 *   describe: (value: number) => string, example: string }} notation
 * @returns {Field}
 */
function numeric(key, label, { blank, least = 0, most = INT_MAX }, { parse, write, describe, example }) {
  // Pulsar's policies have -1 for "no limit", also where 0 means the same.
  const isBlank = (/** @type {number | undefined} */ value) =>
    value === undefined || value === null || value < 0 || (value === 0 && (blank?.[0] === 0 || least > 0));
  const orBlank = blank ? ` Leave it empty for “${blank[1]}”.` : "";
  const read = (/** @type {string} */ typed) => {
    const text = typed.trim();
    if (blank && (text === "" || text === String(blank[0]) || text.toLowerCase() === blank[1])) return blank[0];
    const value = parse(text);
    if (value === undefined) throw new Error(`${label}: type ${example}.${orBlank}`);
    if (value < 0) throw new Error(`${label} cannot be negative.${orBlank}`);
    if (value < least) throw new Error(`${label} must be at least ${describe(least)}.${orBlank}`);
    if (value > most)
      throw new Error(
        `${label} can be at most ${describe(most)}, and ${text} means ${describe(value)}. Type ${example}.`,
      );
    return value;
  };
  return {
    key,
    label,
    input: "text",
    placeholder: blank?.[1],
    read,
    write: (value) => (isBlank(value) ? "" : write(value)),
    describe: (value) => (isBlank(value) ? (blank?.[1] ?? "none") : describe(value)),
  };
}

/** As on the command line, a bare number counts `unitMs`, and a time is rounded up to that.
 * @param {string} key @param {string} label @param {number} unitMs @param {Limits} limits */
export function timeField(key, label, unitMs, limits) {
  const parse = (/** @type {string} */ text) => {
    const ms = parseAmount(TIME, text, unitMs);
    return ms === undefined || ms < 0 ? ms : Math.ceil(Math.round(ms) / unitMs);
  };
  const write = (/** @type {number} */ value) => writeAmount(TIME, value * unitMs);
  const describe = (/** @type {number} */ value) => {
    const days = (value * unitMs) / TIME.units.d;
    return days > 1000 ? `about ${count(Math.round(days / 365))} years` : period(value * unitMs);
  };
  const most = unitMs === 1 ? EXACT_MAX : INT_MAX;
  return numeric(key, label, { most, ...limits }, { parse, write, describe, example: TIME.example });
}

/** A bare number is bytes. The policy counts in `unitBytes`, and less than one of those is refused, not taken for 0.
 * @param {string} key @param {string} label @param {number} unitBytes @param {Limits} limits */
export function sizeField(key, label, unitBytes, limits) {
  const describe = (/** @type {number} */ value) => bytes(value * unitBytes);
  const parse = (/** @type {string} */ text) => {
    const size = parseAmount(SIZE, text, 1);
    if (size && size > 0 && size < unitBytes)
      throw new Error(`${label}: ${text} means ${bytes(size)}. Type at least ${describe(1)}.`);
    return size === undefined ? size : Math.floor(size / unitBytes);
  };
  const write = (/** @type {number} */ value) => writeAmount(SIZE, value * unitBytes);
  return numeric(key, label, { most: EXACT_MAX, ...limits }, { parse, write, describe, example: SIZE.example });
}

/** @param {string} key @param {string} label @param {Limits} limits */
export function countField(key, label, limits) {
  const parse = (/** @type {string} */ text) => (/^-?\d+$/.test(text) ? Number(text) : undefined);
  return numeric(key, label, limits, { parse, write: String, describe: count, example: "a whole number" });
}

/** @param {string} key @param {string} label @param {Limits} limits */
export function factorField(key, label, limits) {
  const parse = (/** @type {string} */ text) => (/^-?\d+(\.\d+)?$/.test(text) ? Number(text) : undefined);
  return numeric(key, label, limits, { parse, write: String, describe: String, example: "a number such as 2 or 1.5" });
}

/** @param {string} key @param {string} label @param {string} placeholder @returns {Field} */
export function textField(key, label, placeholder) {
  const read = (/** @type {string} */ typed) => typed.trim() || undefined;
  return {
    key,
    label,
    input: "text",
    placeholder,
    read,
    write: (value) => value ?? "",
    describe: (value) => value ?? placeholder,
  };
}

/** @param {string} key @param {string} label @returns {Field} */
export function flagField(key, label, ifUnset = false) {
  const write = (/** @type {boolean | undefined} */ value) => value ?? ifUnset;
  return { key, label, input: "checkbox", write, read: Boolean, describe: (value) => (write(value) ? "on" : "off") };
}

/** @param {string} key @param {string} label @param {Record<string, string>} choices @returns {Field} */
export function choiceField(key, label, choices) {
  const write = (/** @type {string} */ value) => (Object.hasOwn(choices, value) ? value : Object.keys(choices)[0]);
  return { key, label, input: "select", choices, write, read: String, describe: (value) => choices[write(value)] };
}

/** One or more of `names`, as the whole value. @param {string} label @param {string[]} names @returns {Field} */
export function subsetField(label, names) {
  const read = (/** @type {string[]} */ ticked) => {
    if (!ticked.length) throw new Error(`${label}: choose at least one.`);
    return names.filter((name) => ticked.includes(name));
  };
  const choices = Object.fromEntries(names.map((name) => [name, name]));
  return {
    key: "",
    label,
    input: "checkboxes",
    choices,
    read,
    write: (value) => value ?? names,
    describe: (value) => value.join(", "),
  };
}

/** @param {Field} field @param {any} policy */
export const valueOf = ({ key }, policy) =>
  (key ? key.split(".").reduce((inner, name) => inner?.[name], policy) : policy) ?? undefined;

/** The policy that a form's inputs describe. @param {Field[]} fields @param {any[]} typed */
export function readAll(fields, typed) {
  if (!fields[0].key) return fields[0].read(typed[0]);
  /** @type {Record<string, any>} */
  const policy = {};
  for (const [index, field] of fields.entries()) {
    const [value, [name, innerName]] = [field.read(typed[index]), field.key.split(".")];
    if (value !== undefined) policy[name] = innerName ? { ...policy[name], [innerName]: value } : value;
  }
  return policy;
}
