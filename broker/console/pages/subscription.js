// A subscription's page: why it does not drain, who consumes it, and what waits or has failed.

import { Fragment, h } from "../vendor/preact.js";
import { Backlog } from "../cards/backlog.js";
import { Letters } from "../cards/letters.js";
import { subscriptionButtons } from "../cards/subscriptions.js";
import { get, Refusal } from "../kit/api.js";
import { count, rate } from "../kit/format.js";
import { useLive } from "../kit/live.js";
import { card, faint, heading, link, tiles } from "../kit/parts.js";
import { table } from "../kit/table.js";
import { Policies } from "../policies/card.js";
import { levelsOf } from "../policies/form.js";

/** @typedef {import("../kit/api.js").Topic} Topic */

/** These are how a healthy subscription looks too. */
const HARMLESS = ["scheduled", "unacknowledged"];

/** @param {Topic} topic @param {any} subscription @param {number} partitions */
function blockersCard(topic, subscription, partitions) {
  const item = (/** @type {{ kind: string, text: string }} */ { kind, text }) =>
    h("li", { class: HARMLESS.includes(kind) ? "" : "blocker" }, text);
  const nothing = subscription.msgBacklog
    ? "Nothing. Its messages are being delivered."
    : "Nothing. It has no backlog.";
  const body = subscription.blockers.length ? h("ul", null, subscription.blockers.map(item)) : faint(nothing);
  return card(
    "What blocks delivery",
    subscriptionButtons(topic, subscription),
    h("div", { class: "blockers" }, body),
    partitions > 1 && faint(`Limits and rates apply to each of the ${partitions} partitions separately.`),
  );
}

/** @param {any} subscription */
function consumersCard({ consumers, consumerCount }) {
  /** @param {any} consumer @returns {import("../kit/table.js").Row} */
  const line = ({ name, address, unackedMessages, availablePermits, msgRateOut, state }) => [
    `${address} ${name}`,
    [name, address, count(unackedMessages), count(availablePermits), rate(msgRateOut), state],
  ];
  /** @type {import("../kit/table.js").Column[]} */
  const figures = ["Unacknowledged", "Permits", "Out"].map((heading) => [heading, "number"]);
  return card(
    "Consumers",
    [],
    consumerCount
      ? table([["Name", "name"], ["Address", "short"], ...figures, ["State", "sentence"]], consumers.map(line))
      : faint("None is connected."),
    consumerCount > consumers.length &&
      faint(`These are ${consumers.length} of ${count(consumerCount)}, the blocked ones first.`),
  );
}

/** Dead letters outlive their subscription and their topic, and can still be read and discarded.
 * @param {Topic} topic @param {string} name */
async function load(topic, name) {
  const query = { subscription: name, nonPersistent: !topic.isPersistent };
  try {
    const { subscriptions, deadLetters, partitions } = await get(`${topic.own}/delivery`, query);
    return { subscription: subscriptions[0], partitions, letters: deadLetters[0]?.messages ?? 0 };
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 404 && topic.isPersistent)) throw error;
    return {
      subscription: undefined,
      letters: (await get(`${topic.parent.ownSubscription(name)}/dead-letters`, { limit: 0 })).total,
    };
  }
}

/** @param {{ topic: Topic, name: string }} props */
export function SubscriptionPage({ topic, name }) {
  const state = useLive(() => load(topic, name), []);
  const title = heading(link(topic.link, topic.name), name);
  if (!state) return h(Fragment, null, title);
  const { subscription, letters } = state;
  const isStored = topic.isPersistent && subscription?.isDurable;
  return h(
    Fragment,
    null,
    title,
    subscription
      ? tiles({
          Type: subscription.type ?? "–",
          Backlog: count(subscription.msgBacklog),
          Unacknowledged: count(subscription.unackedMessages),
          Out: rate(subscription.msgRateOut),
          "Dead letters": count(letters),
        })
      : faint("There is no such subscription."),
    subscription && blockersCard(topic, subscription, state.partitions),
    subscription && consumersCard(subscription),
    (isStored || letters > 0) &&
      h(Letters, { topic: topic.parent, subscription: name, version: `${letters} ${subscription?.totalMsgReplayed}` }),
    subscription && topic.isPersistent && h(Backlog, { topic, subscription: name }),
    isStored && h(Policies, { levels: levelsOf(topic.namespace, topic, name) }),
  );
}
