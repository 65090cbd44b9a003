// The messages that a subscription has yet to acknowledge.

import { get } from "../kit/api.js";
import { bytes, time } from "../kit/format.js";
import { refreshAll, useLive } from "../kit/live.js";
import { button, card, faint } from "../kit/parts.js";
import { PAGE_ROWS, table, useMessagePages } from "../kit/table.js";
import { preview, readMessage } from "./message.js";

/** It reads payloads, and a flowing backlog would never stand still to be read. So it is fetched only on request.
 * @param {{ topic: import("../kit/api.js").Topic, subscription: string }} props */
export function Backlog({ topic, subscription }) {
  const pages = useMessagePages("waiting");
  const load = () => get(`${topic.ownSubscription(subscription)}/backlog`, { after: pages.after, limit: PAGE_ROWS });
  const page = useLive(async () => ({ ...pages.leaveIfEmpty(await load()), at: Date.now() }), [pages.after], {
    isCostly: true,
  });

  /** @param {any} message @returns {import("../kit/table.js").Row} */
  const line = (message) => {
    const { id, error } = message;
    if (error) return [id, [id, "", "", error, "", ""]];
    const read = button("Read", () => readMessage("Message", `${topic.own}/messages/${id}`));
    return [id, [id, time(message.time), message.key, preview(message), bytes(message.size), read]];
  };
  /** @type {import("../kit/table.js").Column[]} */
  const columns = [["Id", "short"], ["Published", "short"], ["Key"], ["Payload"], ["Size", "number"], ["", "actions"]];
  return card(
    "Waiting messages",
    [page && faint(`As of ${time(page.at).slice(-8)}`), button("Refresh", refreshAll)],
    page && (page.messages.length ? table(columns, page.messages.map(line)) : faint("None.")),
    page && page.total > 0 && pages.controls(page),
  );
}
