// A subscription's dead letters, to search, read, replay and discard.

import { useEffect, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { useAddress } from "../kit/address.js";
import { call, get, reason } from "../kit/api.js";
import { closeDialog, confirmLoss, dialogTitle, openDialog, Question } from "../kit/dialog.js";
import { count, counted, time } from "../kit/format.js";
import { useLive } from "../kit/live.js";
import { button, card, faint, labelled, report, row, Search } from "../kit/parts.js";
import { PAGE_ROWS, table, useMessagePages, useSelection } from "../kit/table.js";
import { discardAll } from "./clearing.js";
import { preview, PREVIEW_BYTES, readMessage } from "./message.js";

/** @typedef {{ topic: import("../kit/api.js").Topic, subscription: string }} Origin */

/** @param {Origin} origin */
const pathOf = ({ topic, subscription }) => `${topic.ownSubscription(subscription)}/dead-letters`;

/** How many letters the subscription has had replayed since the broker started. @param {Origin} origin */
async function replayedSoFar({ topic, subscription }) {
  const { subscriptions } = await get(`${topic.own}/delivery`, { subscription });
  return subscriptions[0]?.totalMsgReplayed ?? 0;
}

/** The broker replays for as long as its request is open, so closing this dialog stops it.
 * @param {{ origin: Origin, total: number, before: number, ratePerSecond?: number }} props */
function Replaying({ origin, total, before, ratePerSecond }) {
  const done = Math.max(0, (useLive(() => replayedSoFar(origin), []) ?? before) - before);
  useEffect(() => {
    const request = new AbortController();
    const finish = (/** @type {string} */ outcome) => {
      if (request.signal.aborted) return report("The replay was stopped. The other letters stay where they are.");
      report(outcome);
      closeDialog();
    };
    void call("POST", `${pathOf(origin)}/replay`, { ratePerSecond }, request.signal)
      .then(({ replayed }) => `Replayed ${counted(replayed, "dead letter")}.`, reason)
      .then(finish);
    return () => request.abort();
  }, []);
  return h(
    "div",
    { class: "stack" },
    dialogTitle("Replaying"),
    h("progress", { max: total, value: done, "aria-label": "Replayed" }),
    h("p", null, `${count(done)} of ${count(total)} replayed. Leaving this page stops the replay.`),
    row(button("Stop", closeDialog)),
  );
}

/** @param {{ origin: Origin, total: number }} props */
function ReplayAll({ origin, total }) {
  const [pace, setPace] = useState("");
  const action = async () => {
    const ratePerSecond = pace.trim() ? Number(pace) : undefined;
    if (ratePerSecond !== undefined && !(ratePerSecond >= 0.001 && Number.isFinite(ratePerSecond))) {
      throw new Error("Messages a second: type a number above 0, or nothing for full speed.");
    }
    openDialog(h(Replaying, { origin, total, ratePerSecond, before: await replayedSoFar(origin) }));
  };
  const onInput = (/** @type {Event} */ event) => setPace(/** @type {HTMLInputElement} */ (event.target).value);
  return h(
    Question,
    { title: "Replay all?", verb: "Replay all", action },
    h("p", null, `${counted(total, "dead letter")} will be delivered again to ${origin.subscription}.`),
    labelled(
      "Messages a second",
      h("input", { inputMode: "decimal", placeholder: "full speed", value: pace, onInput }),
    ),
  );
}

/** A page can take the broker megabytes to read, so it is fetched again only when `version` changes.
 * @param {Origin & { version: string }} props */
export function Letters({ version, ...origin }) {
  const [path, pages, key] = [pathOf(origin), useMessagePages("letters"), useAddress().get("key")];
  const load = () => get(path, { key, after: pages.after, limit: PAGE_ROWS, payloadBytes: PREVIEW_BYTES });
  const page = useLive(() => load().then(pages.leaveIfEmpty), [key, pages.after, version], { isCostly: true });
  const selection = useSelection(page?.messages.map(({ id }) => id) ?? []);

  const replay = async (/** @type {string[]} */ ids) =>
    `Replayed ${counted((await call("POST", `${path}/replay`, { ids })).replayed, "dead letter")}.`;
  const discard = (/** @type {string[]} */ ids) => {
    const action = async () =>
      `Discarded ${counted((await call("POST", `${path}/discard`, { ids })).discarded, "dead letter")}.`;
    confirmLoss("Discard", [`${counted(ids.length, "dead letter")} will be lost for good: ${ids.join(", ")}.`], action);
  };
  /** @param {any} letter @returns {import("../kit/table.js").Row} */
  const line = (letter) => {
    const { id } = letter;
    const buttons = [
      button("Read", () => readMessage("Dead letter", `${path}/${id}`)),
      button("Replay", () => replay([id])),
      button("Discard", () => discard([id]), { destroys: true }),
    ];
    const failures = [letter.reason, letter.redeliveryCount ?? "–"];
    return [id, [selection.cell(id), time(letter.time), ...failures, letter.key, preview(letter), buttons]];
  };

  if (!page?.total) return card("Dead letters", [], page && faint("None."));
  const { chosen } = selection;
  /** @type {import("../kit/table.js").Column[]} */
  const columns = [
    selection.column,
    ["Time", "short"],
    ["Reason", "short"],
    ["Redeliveries", "number"],
    ["Key"],
    ["Payload"],
    ["", "actions"],
  ];
  // During a search, "all" could be taken to mean all that were found.
  const controls = [
    h(Search, { label: "Search by exact key", name: "key", page: "letters" }),
    !key && button("Replay all", () => openDialog(h(ReplayAll, { origin, total: page.total }))),
    !key && button("Discard all", () => discardAll(origin.topic, origin.subscription), { destroys: true }),
  ];
  return card(
    "Dead letters",
    controls,
    page.messages.length ? table(columns, page.messages.map(line)) : faint("None has that key."),
    row(
      button("Replay selected", () => replay(chosen), { disabled: !chosen.length }),
      button("Discard selected", () => discard(chosen), { disabled: !chosen.length, destroys: true }),
      pages.controls(page),
    ),
  );
}
