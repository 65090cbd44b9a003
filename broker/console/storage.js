// A topic's bytes as one bar, split by what holds them.

import { get, Topic } from "./api.js";
import { card, el, faint, show, table } from "./dom.js";
import { bytes, count } from "./format.js";

/** @typedef {{ kind: string, name: string, bytes: number, messages: number, remedy: string, origin?: any }} Holder */

/** @param {Holder} holder */
function part(holder) {
  const node = el("div", { className: holder.kind, title: `${holder.kind}, ${holder.name}: ${bytes(holder.bytes)}` });
  node.style.flexGrow = String(holder.bytes);
  return node;
}

/** @param {Holder} holder */
function row({ kind, name, origin, messages, remedy, ...size }) {
  const named = origin ? el("a", { href: new Topic(origin.topic).subscriptionLink(origin.subscription) }, name) : name;
  const key = el("span", { className: `key ${kind}` }, kind);
  return [key, named, bytes(size.bytes), count(messages), el("code", {}, remedy)];
}

/** @param {Topic} topic @returns {import("./dom.js").View} */
export function storage(topic) {
  const body = el("div", { className: "stack" });
  const refresh = async () => {
    /** @type {{ diskBytes: number, heldBy: Holder[] }} */
    const { diskBytes, heldBy } = await get(`${topic.own}/storage`);
    if (!heldBy.length) return show(body, faint("Nothing."));
    const overlaps = heldBy.reduce((sum, holder) => sum + holder.bytes, 0) > diskBytes;
    show(
      body,
      el("div", { className: "bar" }, ...heldBy.map(part)),
      overlaps && faint(`${bytes(diskBytes)} in all. Where several hold the same message, each counts it.`),
      table([["Held by"], ["Name"], ["Size", "number"], ["Messages", "number"], ["To free it"]], heldBy.map(row)),
    );
  };
  return { node: card("What holds its bytes", [], body), refresh };
}
