// A topic's page, and a subscription's.

import { call, get, segment } from "./api.js";
import { Chart, Rates } from "./chart.js";
import { actions, card, destructive, el, faint, show, table, tiles } from "./dom.js";
import { bytes, count, rate } from "./format.js";
import { letters } from "./letters.js";
import { policies } from "./policies.js";
import { scheduled } from "./scheduled.js";
import { storage } from "./storage.js";

/** @typedef {import("./api.js").Topic} Topic */
/** @typedef {import("./dom.js").View} View */

const SUBSCRIPTIONS_SHOWN = 200;

/** @param {Topic} topic @param {[string, any]} subscription @param {boolean} holdsLetters */
function subscriptionRow(topic, [name, stats], holdsLetters) {
  const letters = holdsLetters ? " The dead letters among them can no longer be replayed." : "";
  const clear = destructive("Clear backlog", `All that ${name} has not acknowledged is skipped.${letters}`, () =>
    call("POST", `${topic.pulsarSubscription(name)}/skip_all`).then(() => "The backlog was cleared."),
  );
  const remove = destructive("Delete", `The subscription ${name} and its backlog are deleted.`, () =>
    call("DELETE", topic.pulsarSubscription(name)).then(() => "The subscription was deleted."),
  );
  const figures = [stats.consumers.length, stats.msgBacklog, stats.unackedMessages, stats.totalMsgDeadLettered];
  const link = topic.isPersistent && stats.isDurable ? el("a", { href: topic.subscriptionLink(name) }, name) : name;
  const type = stats.type === "None" ? "–" : stats.type;
  return [link, type, rate(stats.msgRateOut), ...figures.map(count), actions(clear, remove)];
}

/** @param {Topic} topic @returns {View} */
function traffic(topic) {
  const [figures, list, rates] = [el("div", { className: "tiles" }), el("div"), new Rates()];
  const charts = [new Chart("Messages", ["in", "out"], rate), new Chart("Backlog", ["largest"], count, { least: 2 })];
  const refresh = async () => {
    const stats = await get(`${topic.pulsar}/stats`);
    /** @type {[string, any][]} */
    const subscriptions = Object.entries(stats.subscriptions).sort((a, b) => b[1].msgBacklog - a[1].msgBacklog);
    charts[0].add(...rates.next(stats.msgInCounter, stats.msgOutCounter));
    charts[1].add(subscriptions[0]?.[1].msgBacklog ?? 0);
    const shown = {
      Producers: count(stats.publishers.length),
      Subscriptions: count(subscriptions.length),
      Size: bytes(stats.storageSize),
      Scheduled: count(stats.msgScheduled),
      "Dead letters held": count(stats.deadLettersHeld),
    };
    show(figures, ...tiles(shown));
    // By name, so that no row moves under the pointer.
    const listed = subscriptions.slice(0, SUBSCRIPTIONS_SHOWN).sort((a, b) => a[0].localeCompare(b[0]));
    /** @type {[string, string][]} */
    const numbers = ["Out", "Consumers", "Backlog", "In hand", "Dead-lettered"].map((heading) => [heading, "number"]);
    const rows = listed.map((subscription) => subscriptionRow(topic, subscription, stats.deadLettersHeld > 0));
    show(
      list,
      rows.length ? table([["Name"], ["Type"], ...numbers, ["", "actions"]], rows) : faint("None."),
      subscriptions.length > rows.length && faint(`These ${rows.length} have the largest backlogs.`),
    );
  };
  const drawn = el("div", { className: "charts" }, ...charts.map((chart) => chart.node));
  return { node: el("div", { className: "stack" }, figures, drawn, card("Subscriptions", [], list)), refresh };
}

/** @param {Node | string} above @param {string} title @returns {View} */
function heading(above, title) {
  const node = el("div", {}, el("p", { className: "faint" }, above), el("h1", {}, title));
  return { node, refresh: async () => {} };
}

/** @param {Topic} topic @param {string | null} subscription @returns {View[]} */
export function topicPage(topic, subscription) {
  segment(topic.local);
  if (subscription !== null) {
    const above = el("a", { href: topic.link }, topic.name);
    return [heading(above, subscription), letters(topic.parent, subscription), policies(topic, subscription)];
  }
  const stored = topic.isPersistent ? [storage(topic), scheduled(topic), policies(topic, null)] : [];
  return [heading(topic.namespace, topic.local), traffic(topic), ...stored];
}
