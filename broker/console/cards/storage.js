// A topic's bytes as one bar, split by what holds them, with the way to free each part.

import { useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { call, get, Topic } from "../kit/api.js";
import { confirmLoss } from "../kit/dialog.js";
import { bytes, count, counted } from "../kit/format.js";
import { useLive } from "../kit/live.js";
import { button, card, faint, link } from "../kit/parts.js";
import { table } from "../kit/table.js";
import { editPolicy, levelsOf } from "../policies/form.js";
import { cancelAll, clearBacklog, discardAll } from "./clearing.js";

/** @typedef {{ kind: string, name: string, bytes: number, messages: number, remedy: string, origin?: any }} Holder */

const HOLDERS_SHOWN = 25;
const LINGER_MS = 8000;

/** @param {Topic} topic @param {Holder} holder */
function dropCompaction(topic, holder) {
  const action = async () => {
    const { compactionThreshold } = await get(`${topic.own}/policies`);
    if (compactionThreshold.value > 0) await call("POST", `${topic.pulsar}/compactionThreshold`, 0);
    await call("DELETE", `${topic.pulsar}/compaction`);
    return "The compaction was dropped.";
  };
  const what = `The latest message of each key will no longer be kept: now ${counted(holder.messages, "message")}.`;
  confirmLoss("Drop compaction", [what, "Automatic compaction of this topic is turned off too."], action);
}

/** @param {Holder} holder */
function abortTransaction({ name }) {
  const path = `admin/v3/transactions/abortTransaction/${name.slice(1, -1).replace(",", "/")}`;
  const what = `What the transaction ${name} has sent, to any topic, will be lost. What it has acknowledged is delivered again.`;
  confirmLoss("Abort", [what], () => call("POST", path).then(() => "The transaction was aborted."));
}

/** @param {Topic} topic @param {Holder} holder */
function endGrace(topic, holder) {
  const what = `Messages that nothing holds can no longer be read or sought: now ${counted(holder.messages, "message")}.`;
  confirmLoss("Free now", [what], () => call("POST", `${topic.pulsar}/trim`).then(() => "They are being freed."));
}

/** What the holder's command does, as a label and an action.
 * @param {Topic} topic @param {Holder} holder @returns {[string, () => Promise<string | void> | void]} */
function remedyFor(topic, holder) {
  const { kind, name, origin } = holder;
  if (kind === "scheduled") return ["Cancel all", () => cancelAll(topic)];
  if (kind === "dead-letter") return ["Discard all", () => discardAll(new Topic(origin.topic), origin.subscription)];
  if (kind === "transaction") return ["Abort", () => abortTransaction(holder)];
  if (kind === "grace") return ["Free now", () => endGrace(topic, holder)];
  if (kind !== "retention") return ["Clear backlog", () => clearBacklog(topic, name)];
  if (name === "compaction") return ["Drop compaction", () => dropCompaction(topic, holder)];
  return ["Change retention", () => editPolicy("retention", levelsOf(topic.namespace, topic))];
}

/** @param {Holder} holder */
const keyOf = ({ kind, name }) => `${kind} ${name}`;

/** Under traffic a holder comes and goes from one refresh to the next. It keeps its row for a while, with nothing in
 * it, so that the page does not jump.
 * @param {Holder[]} holders */
function useLingering(holders) {
  const seen = useRef(/** @type {Map<string, { holder: Holder, at: number }>} */ (new Map())).current;
  const now = performance.now();
  for (const holder of holders) seen.set(keyOf(holder), { holder, at: now });
  for (const [key, { at }] of seen) if (at < now - LINGER_MS) seen.delete(key);
  const gone = [...seen.values()].filter(({ holder }) => !holders.includes(holder));
  return [...holders, ...gone.map(({ holder }) => ({ ...holder, bytes: 0, messages: 0 }))];
}

/** Only a superuser may abort a transaction. @param {{ topic: Topic, isSuperuser: boolean }} props */
export function Storage({ topic, isSuperuser }) {
  /** @type {{ diskBytes: number, heldBy: Holder[] } | undefined} */
  const report = useLive(() => get(`${topic.own}/storage`, { grouped: true }), []);
  const largest = report?.heldBy.slice(0, HOLDERS_SHOWN) ?? [];
  const shown = useLingering(largest);
  if (!report || !shown.length) return card("What holds its bytes", [], report && faint("Nothing."));

  const part = (/** @type {Holder} */ holder) => {
    const title = `${holder.kind}, ${holder.name}: ${bytes(holder.bytes)}`;
    return h("div", { key: keyOf(holder), class: holder.kind, title, style: { flexGrow: holder.bytes } });
  };
  /** @param {Holder} holder @returns {import("../kit/table.js").Row} */
  const line = (holder) => {
    const { kind, name, origin } = holder;
    const cells = [
      h("span", { class: `key ${kind}` }, kind),
      origin ? link(new Topic(origin.topic).subscriptionLink(origin.subscription), name) : name,
      bytes(holder.bytes),
      count(holder.messages),
      h("code", null, holder.remedy),
      (kind !== "transaction" || isSuperuser) && button(...remedyFor(topic, holder), { destroys: true }),
    ];
    return [keyOf(holder), cells];
  };
  const { diskBytes, heldBy } = report;
  const overlaps = heldBy.reduce((sum, holder) => sum + holder.bytes, 0) > diskBytes;
  /** @type {import("../kit/table.js").Column[]} */
  const columns = [
    ["Held by"],
    ["Name"],
    ["Size", "number"],
    ["Messages", "number"],
    ["To free it", "command"],
    ["", "actions"],
  ];
  return card(
    "What holds its bytes",
    [],
    h("div", { class: "bar" }, largest.map(part)),
    overlaps && faint(`${bytes(diskBytes)} in all. Where several hold the same message, each counts it.`),
    table(columns, shown.map(line), topic.name),
    heldBy.length > largest.length &&
      faint(`These are the largest of ${count(heldBy.length)}. \`ebbline why\` lists them all.`),
  );
}
