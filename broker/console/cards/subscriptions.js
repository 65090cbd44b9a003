// A topic's subscriptions, each with the first reason why it does not drain.

import { count, rate } from "../kit/format.js";
import { button, card, faint, link } from "../kit/parts.js";
import { offsetPager, table } from "../kit/table.js";
import { clearBacklog, deleteSubscription } from "./clearing.js";

/** @typedef {import("../kit/api.js").Topic} Topic */

/** @param {Topic} topic @param {{ name: string, isDurable: boolean }} subscription */
export function subscriptionButtons(topic, { name, isDurable }) {
  if (!topic.isPersistent) return [];
  return [
    button("Clear backlog", () => clearBacklog(topic, name), { destroys: true }),
    isDurable && button("Delete", () => deleteSubscription(topic, name), { destroys: true }),
  ];
}

/** While messages flow, some are always on their way to being acknowledged, and that is no reason.
 * @param {{ blockers: { kind: string, text: string }[], msgRateOut: number }} subscription */
const firstReason = ({ blockers, msgRateOut }) =>
  blockers.find(({ kind }) => kind !== "unacknowledged" || msgRateOut < 1)?.text;

/** @param {Topic} topic @param {any} delivery the reply of the route of that name */
export function subscriptionsCard(topic, delivery) {
  /** @param {any} subscription @returns {import("../kit/table.js").Row} */
  const line = (subscription) => {
    const { name, consumerCount, msgBacklog, unackedMessages } = subscription;
    const cells = [
      link(topic.subscriptionLink(name), name),
      subscription.type ?? "–",
      rate(subscription.msgRateOut),
      ...[consumerCount, msgBacklog, unackedMessages].map(count),
      firstReason(subscription),
      subscriptionButtons(topic, subscription),
    ];
    return [name, cells];
  };
  /** @type {import("../kit/table.js").Column[]} */
  const figures = ["Out", "Consumers", "Backlog", "Unacknowledged"].map((heading) => [heading, "number"]);
  const rows = delivery.subscriptions.map(line);
  return card(
    "Subscriptions",
    [],
    rows.length
      ? table([["Name", "name"], ["Type", "short"], ...figures, ["Why it waits", "sentence"], ["", "actions"]], rows)
      : faint("None."),
    offsetPager("subscriptions", delivery),
  );
}
