// A topic's scheduled messages, to cancel and to move.

import { call, get } from "./api.js";
import { actions, ask, button, card, destructive, el, faint, field, Pager, show, table } from "./dom.js";
import { counted, localTime, time } from "./format.js";

/** @param {import("./api.js").Topic} topic @returns {import("./dom.js").View} */
export function scheduled(topic) {
  const [path, pager] = [`${topic.own}/scheduled`, new Pager()];
  const [controls, body] = [el("span"), el("div", { className: "stack" })];
  const cancel = async (/** @type {string} */ which) =>
    `Cancelled ${counted((await call("DELETE", path + which)).cancelled, "message")}.`;

  /** @param {{ id: string, deliverAt: number, key: string | null }} message */
  const row = ({ id, deliverAt, key }) => {
    const move = () => {
      const when = el("input", { type: "datetime-local", step: "1", required: true, value: localTime(deliverAt) });
      const action = () =>
        call("PUT", `${path}/${id}`, { deliverAt: new Date(when.value).getTime() }).then(() => `Moved ${id}.`);
      ask(`Move ${id}`, [field("Deliver at (local time)", when)], { verb: "Move", action });
    };
    const withdraw = destructive("Cancel", `The message ${id} will never be delivered.`, () => cancel(`/${id}`));
    return [time(deliverAt), id, key, actions(button("Move", move), withdraw)];
  };

  const refresh = async () => {
    const { total, messages, next } = await get(path, pager.query);
    const all = `No scheduled message of ${topic.local} will ever be delivered.`;
    show(controls, total > 0 && destructive("Cancel all", all, () => cancel("?all=true")));
    show(
      body,
      total ? table([["Due"], ["Id"], ["Key"], ["", "actions"]], messages.map(row)) : faint("None."),
      pager.controls(total, messages.length, next),
    );
  };
  return { node: card("Scheduled messages", [controls], body), refresh };
}
