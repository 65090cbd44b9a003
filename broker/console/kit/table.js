// Tables whose rows keep their elements from one refresh to the next, with paging and selecting.

import { useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { changeAddress, useAddress } from "./address.js";
import { count } from "./format.js";
import { faint, row } from "./parts.js";

/** @typedef {import("./parts.js").Children} Children */
/** @typedef {[heading: Children, className?: string]} Column */
/** @typedef {[key: string, cells: Children[]]} Row */

export const PAGE_ROWS = 25;
/** Previous goes back this many pages, and then to the first. */
const STARTS_KEPT = 40;

/** @param {HTMLElement | null} body */
function isInUse(body) {
  const selection = getSelection();
  return (
    body && (body.matches(":hover, :focus-within") || (!selection?.isCollapsed && selection?.containsNode(body, true)))
  );
}

/**
 * With `steadyWhile`, rows do not change places under the pointer, the focus or a selection, as long as that text
 * stays the same.
 * @param {{ columns: Column[], rows: Row[], steadyWhile?: string }} props
 */
function Table({ columns, rows, steadyWhile }) {
  const body = useRef(/** @type {HTMLTableSectionElement | null} */ (null));
  const last = useRef({ steadyWhile, keys: /** @type {string[]} */ ([]) });
  let ordered = rows;
  if (steadyWhile !== undefined && steadyWhile === last.current.steadyWhile && isInUse(body.current)) {
    const { keys } = last.current;
    const place = (/** @type {Row} */ [key]) => (keys.includes(key) ? keys.indexOf(key) : keys.length);
    ordered = rows.toSorted((a, b) => place(a) - place(b));
  }
  last.current = { steadyWhile, keys: ordered.map(([key]) => key) };

  const line = (/** @type {Row} */ [key, cells]) =>
    h("tr", { key }, ...cells.map((cell, index) => h("td", { class: columns[index][1] }, cell)));
  const head = h("thead", null, h("tr", null, ...columns.map(([text, kind]) => h("th", { class: kind }, text))));
  return h("div", { class: "scroll" }, h("table", null, head, h("tbody", { ref: body }, ordered.map(line))));
}

/** @param {Column[]} columns @param {Row[]} rows @param {string} [steadyWhile] */
export const table = (columns, rows, steadyWhile) => h(Table, { columns, rows, steadyWhile });

/** @param {() => void} back @param {() => void} forward @param {[boolean, boolean]} exist @param {string} where */
function pager(back, forward, [hasPrevious, hasNext], where) {
  // Not `button`, which would swallow quick clicks.
  const step = (/** @type {string} */ label, /** @type {boolean} */ exists, /** @type {() => void} */ onClick) =>
    h("button", { type: "button", disabled: !exists, onClick }, label);
  return (
    (hasPrevious || hasNext) && row(step("Previous", hasPrevious, back), step("Next", hasNext, forward), faint(where))
  );
}

/** For a list whose route takes `offset`. The broker says where the page really starts.
 * @param {string} name its key in the address @param {{ offset: number, total: number }} page */
export function offsetPager(name, { offset, total }) {
  const [end, go] = [Math.min(total, offset + PAGE_ROWS), (/** @type {number} */ to) => changeAddress({ [name]: to })];
  const where = `${count(offset + 1)}–${count(end)} of ${count(total)}`;
  return pager(
    () => go(Math.max(0, offset - PAGE_ROWS)),
    () => go(end),
    [offset > 0, end < total],
    where,
  );
}

/** @typedef {{ total: number, messages: any[], next?: string | null, hasMore?: boolean }} MessagePage */

/**
 * For a list of messages, whose route takes `after`. Rows come and go, so a page has no fixed number: the address
 * holds where each page up to this one starts.
 * @param {string} name its key in the address
 */
export function useMessagePages(name) {
  const starts = useAddress().get(name)?.split(",") ?? [];
  const go = (/** @type {string[]} */ to) => changeAddress({ [name]: to.slice(-STARTS_KEPT).join(",") });
  const after = starts.at(-1);
  return {
    after,
    /** A page whose rows have all gone gives way to the one before. @param {MessagePage} page */
    leaveIfEmpty(page) {
      if (after && !page.messages.length) go(starts.slice(0, -1));
      return page;
    },
    /** @param {MessagePage} page */
    controls({ total, messages, next, hasMore = false }) {
      const where = `${count(messages.length)} shown, of ${count(total)} in all`;
      const forward = () => go(next && next !== after ? [...starts, next] : starts);
      return pager(() => go(starts.slice(0, -1)), forward, [after !== undefined, hasMore], where) || faint(where);
    },
  };
}

/** Checkboxes for the rows with these ids. Only rows that are shown count as chosen. @param {string[]} shown */
export function useSelection(shown) {
  const [ticked, setTicked] = useState(/** @type {string[]} */ ([]));
  const chosen = shown.filter((id) => ticked.includes(id));
  /** @param {string} label @param {string[]} ids */
  const checkbox = (label, ids) => {
    const checked = ids.every((id) => chosen.includes(id));
    const onChange = () => setTicked(checked ? chosen.filter((id) => !ids.includes(id)) : [...chosen, ...ids]);
    return h("input", { type: "checkbox", "aria-label": label, checked, onChange });
  };
  return {
    chosen,
    /** @type {Column} */
    column: [checkbox("Select all shown", shown), "tick"],
    cell: (/** @type {string} */ id) => checkbox(`Select ${id}`, [id]),
  };
}
