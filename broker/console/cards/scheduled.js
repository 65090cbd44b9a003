// A topic's scheduled messages, to search, read, move and cancel.

import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { useAddress } from "../kit/address.js";
import { call, get, reason, Refusal } from "../kit/api.js";
import { confirmLoss, openDialog, Question } from "../kit/dialog.js";
import { counted, localTime, time } from "../kit/format.js";
import { useLive } from "../kit/live.js";
import { button, card, faint, labelled, row, Search } from "../kit/parts.js";
import { PAGE_ROWS, table, useMessagePages, useSelection } from "../kit/table.js";
import { cancelAll } from "./clearing.js";
import { readMessage } from "./message.js";

/** Sends one request for each message, and says what came of them.
 * @param {string} verb @param {string[]} ids @param {(id: string) => Promise<unknown>} change */
async function changeEach(verb, ids, change) {
  let [changed, late] = [0, 0];
  for (const id of ids) {
    try {
      await change(id);
      changed += 1;
    } catch (error) {
      if (!(error instanceof Refusal && [404, 409].includes(error.status))) {
        throw new Error(`${verb} ${changed} of ${ids.length}, and then: ${reason(error)}`, { cause: error });
      }
      late += 1;
    }
  }
  return `${verb} ${counted(changed, "message")}.${late ? ` Already due or gone: ${late}.` : ""}`;
}

/** @param {{ path: string, ids: string[], deliverAt: number }} props */
function Move({ path, ids, deliverAt }) {
  const [when, setWhen] = useState(localTime(deliverAt));
  const [what, ms] = [
    ids.length === 1 ? `the message ${ids[0]}` : counted(ids.length, "message"),
    new Date(when).getTime(),
  ];
  const check = async () =>
    ms <= Date.now() ? `That time is in the past, so ${what} will be delivered at once.` : undefined;
  const action = () => changeEach("Moved", ids, (id) => call("PUT", `${path}/${id}`, { deliverAt: ms }));
  const onInput = (/** @type {Event} */ event) => setWhen(/** @type {HTMLInputElement} */ (event.target).value);
  const limits = { step: "1", max: "9999-12-31T23:59:59", required: true };
  const input = h("input", { type: "datetime-local", ...limits, defaultValue: when, onInput });
  return h(
    Question,
    { title: `Move ${what}`, verb: "Move", check, action },
    labelled("Deliver at (local time)", input),
  );
}

/** @param {{ topic: import("../kit/api.js").Topic }} props */
export function Scheduled({ topic }) {
  const [path, pages, key] = [`${topic.own}/scheduled`, useMessagePages("scheduled"), useAddress().get("key")];
  const load = () => get(path, { key, after: pages.after, limit: PAGE_ROWS });
  const page = useLive(() => load().then(pages.leaveIfEmpty), [key, pages.after]);
  const selection = useSelection(page?.messages.map(({ id }) => id) ?? []);
  if (!page?.total) return card("Scheduled messages", [], page && faint("None."));

  const move = (/** @type {string[]} */ ids) => {
    const { deliverAt } = page.messages.find(({ id }) => id === ids[0]);
    openDialog(h(Move, { path, ids, deliverAt }));
  };
  const cancel = (/** @type {string[]} */ ids) => {
    const action = () => changeEach("Cancelled", ids, (id) => call("DELETE", `${path}/${id}`));
    confirmLoss("Cancel", [`${counted(ids.length, "message")} will never be delivered: ${ids.join(", ")}.`], action);
  };
  /** @param {{ id: string, deliverAt: number, key: string | null }} message @returns {import("../kit/table.js").Row} */
  const line = ({ id, deliverAt, key }) => {
    const buttons = [
      button("Read", () => readMessage("Scheduled message", `${topic.own}/messages/${id}`)),
      button("Move", () => move([id])),
      button("Cancel", () => cancel([id]), { destroys: true }),
    ];
    return [id, [selection.cell(id), time(deliverAt), id, key, buttons]];
  };

  const { chosen } = selection;
  /** @type {import("../kit/table.js").Column[]} */
  const columns = [selection.column, ["Due", "short"], ["Id", "short"], ["Key"], ["", "actions"]];
  const search = h(Search, { label: "Search by exact key", name: "key", page: "scheduled" });
  return card(
    "Scheduled messages",
    [search, !key && button("Cancel all", () => cancelAll(topic), { destroys: true })],
    page.messages.length ? table(columns, page.messages.map(line)) : faint("None has that key."),
    row(
      button("Move selected", () => move(chosen), { disabled: !chosen.length }),
      button("Cancel selected", () => cancel(chosen), { disabled: !chosen.length, destroys: true }),
      pages.controls(page),
    ),
  );
}
