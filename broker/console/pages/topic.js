// A topic's page. A partitioned topic is shown as one, with its partitions beneath.

import { Fragment, h } from "../vendor/preact.js";
import { Scheduled } from "../cards/scheduled.js";
import { Storage } from "../cards/storage.js";
import { subscriptionsCard } from "../cards/subscriptions.js";
import { Topics } from "../cards/topics.js";
import { useAddress } from "../kit/address.js";
import { get } from "../kit/api.js";
import { Chart, useRates } from "../kit/chart.js";
import { bytes, count, counted, rate } from "../kit/format.js";
import { useLive } from "../kit/live.js";
import { card, faint, heading, link, tiles, warning } from "../kit/parts.js";
import { PAGE_ROWS, table } from "../kit/table.js";
import { Policies } from "../policies/card.js";
import { levelsOf } from "../policies/form.js";

/** @typedef {import("../kit/api.js").Topic} Topic */
/** @typedef {import("../kit/table.js").Row} Row */

/** The broker lists no more subscriptions with dead letters. */
const LETTER_ROWS_MAX = 200;

/** @param {{ reply: any }} props */
function Charts({ reply }) {
  const { msgInCounter, msgOutCounter, msgBacklog } = reply.summary;
  const rates = useRates(reply, [msgInCounter, msgOutCounter]);
  return h(
    "div",
    { class: "charts" },
    h(Chart, { reply, title: "Messages", names: ["in", "out"], format: rate, values: rates }),
    h(Chart, { reply, title: "Backlog", names: ["largest"], format: count, values: [msgBacklog], least: 2 }),
  );
}

/** @param {any} delivery */
function producersCard({ producers, producerCount, producerBlockers }) {
  /** @param {any} producer @returns {Row} */
  const line = ({ name, address, msgRateIn, heldSends }) => [
    `${address} ${name}`,
    [name, address, rate(msgRateIn), count(heldSends)],
  ];
  return card(
    "Producers",
    [],
    producerBlockers.map((/** @type {string} */ sentence) => warning(sentence)),
    producerCount
      ? table(
          [
            ["Name", "name"],
            ["Address", "short"],
            ["In", "number"],
            ["Sends waiting", "number"],
          ],
          producers.map(line),
        )
      : faint("None is connected."),
    producerCount > producers.length && faint(`These are the first of ${count(producerCount)}.`),
  );
}

/** @param {Topic} topic @param {{ subscription: string, messages: number }[]} deadLetters */
function lettersCard(topic, deadLetters) {
  const item = (/** @type {typeof deadLetters[0]} */ { subscription, messages }) =>
    h(
      "li",
      { key: subscription },
      link(topic.parent.subscriptionLink(subscription), `${counted(messages, "dead letter")} of ${subscription}`),
    );
  return deadLetters.length > 0 && card("Dead letters", [], h("ul", null, deadLetters.map(item)));
}

/** @param {Topic} topic @param {any} delivery */
function figures(topic, { summary, deadLetters, producerCount, total }) {
  const letters = deadLetters.reduce((/** @type {number} */ sum, /** @type {any} */ { messages }) => sum + messages, 0);
  const more = deadLetters.length < LETTER_ROWS_MAX ? "" : " or more";
  const lettersLink = deadLetters.length === 1 && topic.parent.subscriptionLink(deadLetters[0].subscription);
  return tiles({
    Producers: count(producerCount),
    Subscriptions: count(total),
    Size: bytes(summary.diskBytes),
    Scheduled: count(summary.msgScheduled),
    "Dead letters": lettersLink ? link(lettersLink, count(letters)) : `${count(letters)}${more}`,
    ...(summary.deadLettersHeld > 0 && { "Dead letters kept for other topics": count(summary.deadLettersHeld) }),
  });
}

/** @param {{ topic: Topic, isSuperuser: boolean }} props */
export function TopicPage({ topic, isSuperuser }) {
  const offset = useAddress().get("subscriptions");
  const query = { nonPersistent: !topic.isPersistent, offset, limit: PAGE_ROWS };
  const delivery = useLive(() => get(`${topic.own}/delivery`, query), [offset]);
  const { namespace, parent } = topic;
  const above = [
    link(namespace.link, namespace.name),
    parent !== topic && [" · a partition of ", link(parent.link, parent.local)],
  ];
  if (!delivery) return h(Fragment, null, heading(above, topic.local));
  return h(
    Fragment,
    null,
    heading(above, topic.local),
    figures(topic, delivery),
    subscriptionsCard(topic, delivery),
    h(Charts, { reply: delivery }),
    producersCard(delivery),
    lettersCard(topic, delivery.deadLetters),
    topic.isPersistent && h(Storage, { topic, isSuperuser }),
    topic.isPersistent && h(Scheduled, { topic }),
    topic.isPersistent && h(Policies, { levels: levelsOf(namespace, topic) }),
    delivery.partitions > 0 && h(Topics, { topic: topic.name }),
  );
}
