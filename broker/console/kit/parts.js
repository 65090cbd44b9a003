// The small parts that pages are made of. Preact makes every string a text node, never markup.

import { useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { changeAddress, useAddress } from "./address.js";
import { reason } from "./api.js";
import { refreshAll } from "./live.js";

/** @typedef {import("../vendor/preact.js").ComponentChildren} Children */

const NOTICE_MS = 8000;
let noticeTimer = 0;

/** Says what an action did, and has the page fetch its data again. @param {string | void} text */
export function report(text) {
  if (!text) return;
  const notice = /** @type {Element} */ (document.getElementById("notice"));
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS);
  refreshAll();
}

/** The second click of a double click lands on whatever the first has moved there. @param {MouseEvent} event */
export const isRepeatedClick = (event) => event.detail > 1;

/** @param {{ label: string, action: () => Promise<string | void> | void, destroys?: boolean, disabled?: boolean }} props */
function ActionButton({ label, action, destroys, disabled }) {
  const isBusy = useRef(false);
  const onClick = async (/** @type {MouseEvent} */ event) => {
    if (isBusy.current || isRepeatedClick(event)) return;
    isBusy.current = true;
    report(await Promise.resolve().then(action).catch(reason));
    isBusy.current = false;
  };
  return h("button", { type: "button", class: destroys ? "danger" : "", disabled, onClick }, label);
}

/** A text that `action` returns is shown as a notice.
 * @param {string} label @param {() => Promise<string | void> | void} action
 * @param {{ destroys?: boolean, disabled?: boolean }} [options] */
export const button = (label, action, options) => h(ActionButton, { label, action, ...options });

/** @param {...Children} children */
export const faint = (...children) => h("p", { class: "faint" }, ...children);

/** @param {...Children} children */
export const warning = (...children) => h("p", { class: "warning" }, ...children);

/** @param {...Children} children */
export const row = (...children) => h("div", { class: "row" }, ...children);

/** @param {string} href @param {string} text */
export const link = (href, text) => h("a", { href }, text);

/** It can take the focus, for when the row that had it has gone.
 * @param {string} title @param {Children[]} controls @param {...Children} children */
export function card(title, controls, ...children) {
  const heading = row(h("h2", null, title), ...controls);
  return h("section", { class: "card", "aria-label": title, tabIndex: -1 }, heading, ...children);
}

/** @param {Record<string, Children>} figures */
export function tiles(figures) {
  const tile = (/** @type {[string, Children]} */ [name, value]) =>
    h("div", { key: name, class: "card", role: "group", "aria-label": name }, faint(name), h("strong", null, value));
  return h("div", { class: "tiles" }, Object.entries(figures).map(tile));
}

/** @param {Children} above @param {string} title */
export const heading = (above, title) => h("div", null, faint(above), h("h1", { tabIndex: -1 }, title));

/** @param {string} label @param {Children} input */
export const labelled = (label, input) => h("label", { key: label }, h("span", null, label), input);

/** Keeps its text in the address under `name`, and takes the list back to its first page by clearing `page`.
 * @param {{ label: string, name: string, page?: string }} props */
export function Search({ label, name, page }) {
  const onInput = (/** @type {Event} */ event) =>
    changeAddress({ [name]: /** @type {HTMLInputElement} */ (event.target).value, ...(page && { [page]: "" }) });
  const value = useAddress().get(name) ?? "";
  return h("input", { type: "search", placeholder: label, "aria-label": label, value, onInput });
}
