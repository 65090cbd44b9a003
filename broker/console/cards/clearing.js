// The actions that destroy many messages. Each has the broker count them first, and then takes only those.

import { call, get, withQuery } from "../kit/api.js";
import { confirmLoss } from "../kit/dialog.js";
import { counted } from "../kit/format.js";

/** @typedef {import("../kit/api.js").Topic} Topic */
/** @typedef {{ messages: number, scheduled: number, deadLetters: number, ends: object }} Count */

const LATER_ONES_STAY = "Whatever arrives from now on is kept.";

/** @param {Topic} topic @param {string} what @param {string} [subscription] */
async function countFirst(topic, what, subscription) {
  const path = withQuery(`${topic.own}/clearing`, { what, subscription });
  /** @type {Count} */
  const count = await call("GET", path);
  /** @returns {Promise<number>} */
  const clear = async () => (await call("POST", path, { ends: count.ends })).cleared;
  return { count, clear };
}

/** Where an action on this topic applies, in words. @param {Topic} topic */
async function reach(topic) {
  if (topic.parent !== topic) return `the partition ${topic.local} only`;
  const { partitions } = await get(`${topic.pulsar}/partitions`, { checkAllowAutoCreation: false });
  return partitions > 1 ? `all ${partitions} partitions of ${topic.local}` : topic.local;
}

/** @param {Count} count */
const amongThem = ({ scheduled, deadLetters }) => [
  scheduled > 0 && `That includes ${counted(scheduled, "scheduled message")}, not due yet.`,
  deadLetters > 0 && `That includes ${counted(deadLetters, "dead letter")}, which can then no longer be replayed.`,
];

/** @param {Topic} topic @param {string} subscription */
export async function clearBacklog(topic, subscription) {
  const [{ count, clear }, where] = await Promise.all([countFirst(topic, "backlog", subscription), reach(topic)]);
  if (!count.messages) return `${subscription} has no backlog.`;
  const what = `${subscription} will skip ${counted(count.messages, "message")}, on ${where}.`;
  const action = async () => `Cleared ${counted(await clear(), "message")}.`;
  confirmLoss("Clear backlog", [what, ...amongThem(count), LATER_ONES_STAY], action);
}

/** @param {Topic} topic @param {string} subscription */
export async function deleteSubscription(topic, subscription) {
  const [{ count }, where] = await Promise.all([countFirst(topic, "backlog", subscription), reach(topic)]);
  const what = `${subscription} will be deleted on ${where}, with its backlog: now ${counted(count.messages, "message")}.`;
  const action = () => call("DELETE", topic.pulsarSubscription(subscription)).then(() => `Deleted ${subscription}.`);
  // Dead letters are held for the subscription that they came from, so they outlast this one.
  confirmLoss("Delete", [what, ...amongThem({ ...count, deadLetters: 0 })], action);
}

/** @param {Topic} topic @param {string} subscription */
export async function discardAll(topic, subscription) {
  const { count, clear } = await countFirst(topic, "dead-letters", subscription);
  const what = `${counted(count.messages, "dead letter")} of ${subscription} on ${topic.local} will be lost for good.`;
  const action = async () => `Discarded ${counted(await clear(), "dead letter")}.`;
  confirmLoss("Discard all", [what, LATER_ONES_STAY], action);
}

/** @param {Topic} topic */
export async function cancelAll(topic) {
  const [{ count, clear }, where] = await Promise.all([countFirst(topic, "scheduled"), reach(topic)]);
  const what = `${counted(count.messages, "scheduled message")} on ${where} will never be delivered.`;
  const action = async () => `Cancelled ${counted(await clear(), "message")}.`;
  confirmLoss("Cancel all", [what, LATER_ONES_STAY], action);
}
