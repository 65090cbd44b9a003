// A subscription's dead letters, to read, replay and discard.

import { call, get } from "./api.js";
import { actions, ask, button, card, destructive, el, faint, field, Pager, show, table } from "./dom.js";
import { counted, payload, time } from "./format.js";

const PREVIEW_BYTES = 60;
const READ_BYTES = 64 * 1024;

/** @param {any} letter */
function read(letter) {
  const facts = Object.entries({ key: letter.key ?? "", ...letter.properties });
  const content = el("pre", {}, payload(letter.payloadBase64, READ_BYTES));
  ask(`Dead letter ${letter.id}`, [content, table([["Property"], ["Value"]], facts)]);
}

/** @param {import("./api.js").Topic} topic @param {string} subscription @returns {import("./dom.js").View} */
export function letters(topic, subscription) {
  const [path, pager] = [`${topic.ownSubscription(subscription)}/dead-letters`, new Pager()];
  const [controls, body] = [el("span", { className: "row" }), el("div", { className: "stack" })];
  let shown = "";
  const replay = async (/** @type {object} */ order) => {
    const { replayed } = await call("POST", `${path}/replay`, order);
    shown = "";
    return `Replayed ${counted(replayed, "dead letter")}.`;
  };
  const discard = async (/** @type {object} */ filter) => {
    const { discarded } = await call("POST", `${path}/discard`, filter);
    shown = "";
    return `Discarded ${counted(discarded, "dead letter")}.`;
  };

  const replayAll = () => {
    const pace = el("input", { type: "number", min: "1", placeholder: "full speed" });
    const content = [el("p", {}, `They are delivered again to ${subscription}.`), field("Messages a second", pace)];
    const action = () => replay(pace.value ? { ratePerSecond: pace.valueAsNumber } : {});
    ask("Replay all?", content, { verb: "Replay all", action });
  };

  /** @param {any} letter */
  const row = (letter) => {
    const ids = [letter.id];
    const buttons = actions(
      button("Read", () => read(letter)),
      button("Replay", () => replay({ ids })),
      destructive("Discard", `The dead letter ${letter.id} is lost for good.`, () => discard({ ids })),
    );
    const preview = el("code", {}, payload(letter.payloadBase64, PREVIEW_BYTES));
    return [time(letter.time), letter.reason, String(letter.redeliveryCount ?? "–"), letter.key, preview, buttons];
  };

  const refresh = async () => {
    // A page of letters can be megabytes, so it is fetched only when its first letter or their number has changed.
    const first = await get(path, { ...pager.query, limit: 1 });
    const state = `${first.total} ${first.messages[0]?.id}`;
    if (state === shown) return;
    const { total, messages } = await get(path, pager.query);
    const all = `Every dead letter of ${subscription} on ${topic.local} is lost for good.`;
    const buttons = [button("Replay all", replayAll), destructive("Discard all", all, () => discard({}))];
    /** @type {[string, string?][]} */
    const columns = [["Time"], ["Reason"], ["Redeliveries", "number"], ["Key"], ["Payload"], ["", "actions"]];
    show(controls, ...(total ? buttons : []));
    show(
      body,
      total ? table(columns, messages.map(row)) : faint("None."),
      pager.controls(total, messages.length, messages.at(-1)?.id),
    );
    shown = state;
  };
  return { node: card("Dead letters", [controls], body), refresh };
}
