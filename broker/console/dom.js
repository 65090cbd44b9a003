// The parts that pages are made of. A string always becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** A part of a page that fetches its own data. @typedef {{ node: Node, refresh: () => Promise<void> }} View */

const NOTICE_MS = 6000;
export const PAGE_ROWS = 25;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => typeof child === "string" || child instanceof Node));
  return node;
}

/** Leaves the page alone if nothing changed, so that a refresh takes neither focus nor a selection.
 * @param {Element} parent @param {...Child} children */
export function show(parent, ...children) {
  const next = [...el("div", {}, ...children).childNodes];
  const isSame = (/** @type {Node} */ node, /** @type {number} */ index) => node.isEqualNode(parent.childNodes[index]);
  if (next.length !== parent.childNodes.length || !next.every(isSame)) parent.replaceChildren(...next);
}

/** @param {string} text */
export const faint = (text) => el("p", { className: "faint" }, text);

/** @param {string} title @param {Child[]} controls @param {...Child} children */
export function card(title, controls, ...children) {
  const heading = el("div", { className: "row" }, el("h2", {}, title), ...controls);
  return el("section", { className: "card", ariaLabel: title }, heading, ...children);
}

/** @param {Record<string, string>} figures */
export function tiles(figures) {
  const tile = (/** @type {[string, string]} */ [name, value]) =>
    el("div", { className: "card" }, faint(name), el("strong", {}, value));
  return Object.entries(figures).map(tile);
}

/** @param {[heading: Child, className?: string][]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  /** @param {"th" | "td"} tag @param {Child[]} cells */
  const line = (tag, cells) =>
    el("tr", {}, ...cells.map((cell, index) => el(tag, { className: columns[index][1] ?? "" }, cell)));
  const head = el("thead", {}, line("th", columns.map(([heading]) => heading)));
  const body = el("tbody", {}, ...rows.map((cells) => line("td", cells)));
  return el("div", { className: "scroll" }, el("table", {}, head, body));
}

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @type {number | undefined} */
let noticeTimer;

/** Says what an action did, and has the page fetch its data again. @param {string | void} text */
function report(text) {
  const notice = /** @type {Element} */ (document.getElementById("notice"));
  if (text) {
    notice.textContent = text;
    clearTimeout(noticeTimer);
    noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS);
  }
  dispatchEvent(new Event("changed"));
}

/** @param {string} label @param {() => Promise<string | void> | void} action */
export function button(label, action, className = "") {
  const onclick = () => Promise.resolve().then(action).catch(reason).then(report);
  return el("button", { type: "button", className, onclick }, label);
}

/** @param {...Child} buttons */
export const actions = (...buttons) => el("span", {}, ...buttons);

/** @param {string} label @param {HTMLElement} input */
export const field = (label, input) => el("label", {}, el("span", {}, label), input);

/**
 * Opens a dialog, which stays open with the reason if `action` fails. Without an action it only shows its content.
 * @param {string} title @param {Child[]} content
 * @param {{ verb: string, action: () => Promise<string | void>, destroys?: boolean }} [choice]
 */
export function ask(title, content, choice) {
  const error = el("p", { className: "error", role: "alert" });
  const cancel = el("button", { type: "button" }, choice ? "Back" : "Close");
  cancel.onclick = () => dialog.close();
  const go = choice && el("button", { className: choice.destroys ? "primary danger" : "primary" }, choice.verb);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (!go) return;
    go.disabled = true;
    try {
      report(await choice.action());
      dialog.close();
    } catch (refusal) {
      error.textContent = reason(refusal);
    }
    go.disabled = false;
  };
  const buttons = el("div", { className: "row" }, cancel, go);
  const form = el("form", { className: "stack", onsubmit }, el("h2", {}, title), ...content, error, buttons);
  const dialog = el("dialog", { onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/** A button that asks first. @param {string} verb @param {string} what @param {() => Promise<string | void>} action */
export function destructive(verb, what, action) {
  const confirm = () => ask(`${verb}?`, [el("p", {}, what)], { verb, action, destroys: true });
  return Object.assign(button(verb, confirm, "danger"), { title: what });
}

/** Pages through a list whose route takes `after`. */
export class Pager {
  /** @type {string[]} */
  starts = [];

  get query() {
    return { limit: PAGE_ROWS, after: this.starts.at(-1) };
  }

  /** @param {number} total @param {number} shown @param {string | undefined} last */
  controls(total, shown, last) {
    const first = this.starts.length * PAGE_ROWS;
    const back = button("Previous", () => void this.starts.pop());
    const next = Object.assign(button("Next", () => void this.starts.push(last ?? "")), { value: last ?? "" });
    [back.disabled, next.disabled] = [first === 0, !last || first + shown >= total];
    const range = shown ? `${first + 1}–${first + shown}` : "None";
    const where = faint(`${range} of ${total.toLocaleString("en")}`);
    return (first > 0 || total > shown) && el("div", { className: "row" }, back, next, where);
  }
}
