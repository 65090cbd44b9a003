// Every policy that the console shows, by its name in the reply of the route `policies`.

import { counted, period } from "../kit/format.js";
import { MIB, MINUTE, SECOND } from "../kit/units.js";
import {
  choiceField,
  countField,
  factorField,
  flagField,
  sizeField,
  subsetField,
  textField,
  timeField,
} from "./fields.js";

/** @typedef {import("./fields.js").Field} Field */
/** @typedef {import("./fields.js").Blank} Blank */
/**
 * What a policy takes as soon as it applies: the messages of one state that are beyond its limits.
 * @typedef {{ state: "unacknowledged" | "acknowledged", ageMs?: number, bytes?: number, quota?: boolean }} Loss
 */
/**
 * @typedef {object} Policy
 * @property {string} title
 * @property {Field[]} fields
 * @property {(words: string[], value: any) => string} [describe] from the words of its fields
 * @property {string | null} [namespaceRoute] if it is not the policy's name; null where it cannot be set
 * @property {string | null} [topicRoute] likewise, if it is not the namespace's
 * @property {string} [subscriptionRoute]
 * @property {boolean} [isOwn] whether its routes are Ebbline's, not Pulsar's
 * @property {boolean} [isCommon] whether it is listed even where nobody has set it
 * @property {(value: any) => Loss | undefined} [loss]
 * @property {(value: any, before: any) => string | undefined} [risk] what it can destroy, where that cannot be counted
 * @property {boolean} [isRiskyUnset] whether `risk` is also asked when no level sets it any more
 * @property {(value: any) => string | undefined} [mistake] between its fields
 */

/** @type {Blank} */
const OFF = [0, "off"];
/** @type {Blank} */
const NO_LIMIT = [0, "no limit"];
/** @type {Blank} */
const UNLIMITED = [-1, "unlimited"];
/** @param {string} words @returns {Blank} */
const unset = (words) => [undefined, words];

const EVICTION = "consumer_backlog_eviction";
const OVER_THE_LIMIT = choiceField("policy", "Over the limit", {
  producer_request_hold: "producers wait",
  producer_exception: "producers are refused",
  [EVICTION]: "the oldest messages are dropped",
});
const STRATEGIES =
  "FULL BACKWARD FORWARD FULL_TRANSITIVE BACKWARD_TRANSITIVE FORWARD_TRANSITIVE ALWAYS_COMPATIBLE ALWAYS_INCOMPATIBLE";

/** @param {string} title @param {string} kind @param {Field} limit @param {(limit: number) => Omit<Loss, "state">} beyond
 * @returns {Policy} */
function quota(title, kind, limit, beyond) {
  return {
    title,
    isCommon: true,
    namespaceRoute: `backlogQuota?backlogQuotaType=${kind}`,
    fields: [limit, OVER_THE_LIMIT],
    describe: ([amount, action]) => (amount === UNLIMITED[1] ? amount : `${amount}, and then ${action}`),
    loss: (value) =>
      value.policy === EVICTION && limit.write(value[limit.key])
        ? { state: "unacknowledged", ...beyond(value[limit.key]) }
        : undefined,
  };
}

/** @param {string} title @param {string | null} [topicRoute] @returns {Policy} */
const cap = (title, topicRoute) => ({ title, topicRoute, fields: [countField("", "At most", { blank: NO_LIMIT })] });

/** @param {string} title @param {string | null} [topicRoute] @returns {Policy} */
const flag = (title, topicRoute, ifUnset = false) => ({ title, topicRoute, fields: [flagField("", "On", ifUnset)] });

/** @param {string} messages @param {string} size @param {string} period */
function describeRate(messages, size, period) {
  const limits = [messages !== NO_LIMIT[1] && `${messages} messages`, size !== NO_LIMIT[1] && size].filter(Boolean);
  return limits.length ? `${limits.join(" or ")} in ${period}` : NO_LIMIT[1];
}

/** @param {string} title @returns {Policy} */
function dispatchRate(title) {
  return {
    title,
    fields: [
      countField("dispatchThrottlingRateInMsg", "Messages", { blank: NO_LIMIT }),
      sizeField("dispatchThrottlingRateInByte", "Size", 1, { blank: NO_LIMIT }),
      timeField("ratePeriodInSecond", "In each", SECOND, { least: 1 }),
      flagField("relativeToPublishRate", "On top of what is being published"),
    ],
    describe: ([messages, size, period]) => describeRate(messages, size, period),
  };
}

const DEAD_LETTER_ROUTE = "dead-letter-policy?namespaceMustExist=true";

/** @type {Policy} */
const DEAD_LETTERS = {
  title: "Dead letters",
  isOwn: true,
  isCommon: true,
  namespaceRoute: DEAD_LETTER_ROUTE,
  subscriptionRoute: DEAD_LETTER_ROUTE,
  fields: [
    countField("maxRedeliverCount", "Redeliveries", {}),
    flagField("enabled", "Keep them (or else drop them)", true),
    textField("topic", "Topic", "{topic}-{subscription}-DLQ"),
    timeField("ackTimeoutMs", "Acknowledgement timeout", 1, { blank: unset("none"), least: 1 }),
    timeField("backoff.minMs", "First back-off", 1, { blank: unset("none") }),
    timeField("backoff.maxMs", "Longest back-off", 1, { blank: unset("10 minutes") }),
    factorField("backoff.multiplier", "Back-off multiplier", { blank: unset("2"), least: 1, most: 1000 }),
    flagField("expiredToDeadLetter", "Expired messages too"),
    timeField("replayAfterMs", "Replay after", 1, { blank: unset("never"), least: 1 }),
    textField("replayOnChangeOf", "Replay when this consumer property changes", "none"),
    countField("maxReplays", "Automatic replays of one message", { blank: unset("3") }),
  ],
  describe: ([, , topic], { maxRedeliverCount, enabled, backoff, ackTimeoutMs, replayAfterMs }) =>
    [
      `after ${counted(maxRedeliverCount + 1, "failure")}, ${enabled ? `moved to ${topic}` : "dropped"}`,
      ackTimeoutMs && `a delivery fails after ${period(ackTimeoutMs)}`,
      backoff && `back-off from ${period(backoff.minMs ?? SECOND)} to ${period(backoff.maxMs ?? 10 * MINUTE)}`,
      replayAfterMs && `replayed after ${period(replayAfterMs)}`,
    ]
      .filter(Boolean)
      .join("; "),
  mistake: ({ backoff }) =>
    backoff && (backoff.minMs ?? SECOND) > (backoff.maxMs ?? 10 * MINUTE)
      ? "The first back-off is above the longest."
      : undefined,
  risk: ({ enabled }) =>
    enabled ? undefined : "Messages that keep failing will be dropped, and no dead letter is kept.",
};

/** @type {Record<string, Policy>} */
export const POLICIES = {
  retention: {
    title: "Retention",
    isCommon: true,
    fields: [
      timeField("retentionTimeInMinutes", "Time", MINUTE, { blank: UNLIMITED }),
      sizeField("retentionSizeInMB", "Size", MIB, { blank: UNLIMITED }),
    ],
    describe: ([time, size], value) =>
      value.retentionTimeInMinutes && value.retentionSizeInMB
        ? `time ${time}, size ${size}`
        : "nothing once acknowledged, because a limit is 0",
    loss: ({ retentionTimeInMinutes: minutes, retentionSizeInMB: size }) => ({
      state: "acknowledged",
      ageMs: minutes < 0 ? undefined : minutes * MINUTE,
      bytes: size < 0 ? undefined : size * MIB,
    }),
  },
  messageTTL: {
    title: "TTL",
    isCommon: true,
    fields: [timeField("", "Messages expire after", SECOND, { blank: OFF })],
    loss: (seconds) => (seconds ? { state: "unacknowledged", ageMs: seconds * SECOND } : undefined),
  },
  destination_storage: quota(
    "Backlog quota, by size",
    "destination_storage",
    sizeField("limitSize", "Size", 1, { blank: UNLIMITED }),
    (bytes) => ({ bytes }),
  ),
  message_age: quota(
    "Backlog quota, by age",
    "message_age",
    timeField("limitTime", "Age", SECOND, { blank: UNLIMITED, least: 1 }),
    (seconds) => ({ ageMs: seconds * SECOND, quota: true }),
  ),
  "dead-letter-policy": DEAD_LETTERS,
  delayedDelivery: {
    title: "Delayed delivery",
    fields: [
      flagField("active", "On", true),
      timeField("maxDeliveryDelayInMillis", "Longest delay", 1, { blank: NO_LIMIT }),
    ],
    risk: ({ active }) => (active ? undefined : "Every scheduled message will be delivered at once."),
  },
  "delay-policy": {
    title: "Delays on Exclusive and Failover",
    isOwn: true,
    fields: [flagField("allSubscriptionTypes", "They wait for delayed messages")],
    risk: (value, before) =>
      before?.allSubscriptionTypes && !value?.allSubscriptionTypes
        ? "Exclusive and Failover subscriptions will get their scheduled messages at once."
        : undefined,
    isRiskyUnset: true,
  },
  deduplication: flag("Deduplication", "deduplicationEnabled"),
  compactionThreshold: { title: "Compaction threshold", fields: [sizeField("", "Size", 1, { blank: OFF })] },
  subscriptionExpirationTime: {
    title: "Subscription expiry",
    fields: [timeField("", "Time without a consumer", MINUTE, { blank: OFF })],
    risk: (minutes) =>
      minutes
        ? `A subscription without a consumer for ${period(minutes * MINUTE)} will be deleted, with its backlog.`
        : undefined,
  },
  inactiveTopicPolicies: {
    title: "Deletion of inactive topics",
    fields: [
      flagField("deleteWhileInactive", "On"),
      timeField("maxInactiveDurationSeconds", "After", SECOND, {}),
      choiceField("inactiveTopicDeleteMode", "If the topic has", {
        delete_when_no_subscriptions: "no subscriptions",
        delete_when_subscriptions_caught_up: "no backlog and no consumers",
      }),
    ],
    describe: ([on, after, mode]) => (on === "on" ? `after ${after} with ${mode}` : "off"),
    risk: ({ deleteWhileInactive }) => (deleteWhileInactive ? "Topics that stay unused will be deleted." : undefined),
  },
  publishRate: {
    title: "Publish rate",
    fields: [
      countField("publishThrottlingRateInMsg", "Messages a second", { blank: NO_LIMIT }),
      sizeField("publishThrottlingRateInByte", "Size a second", 1, { blank: NO_LIMIT }),
    ],
    describe: ([messages, size]) => describeRate(messages, size, "1 second"),
  },
  dispatchRate: dispatchRate("Dispatch rate of a topic"),
  subscriptionDispatchRate: { ...dispatchRate("Dispatch rate of a subscription"), subscriptionRoute: "dispatchRate" },
  subscribeRate: {
    title: "Subscribe rate",
    fields: [
      countField("subscribeThrottlingRatePerConsumer", "Times for each consumer", { blank: NO_LIMIT }),
      timeField("ratePeriodInSecond", "In each", SECOND, { least: 1 }),
    ],
    describe: ([times, period]) => (times === NO_LIMIT[1] ? times : `${times} in ${period}`),
  },
  maxUnackedMessagesPerConsumer: cap("Unacknowledged messages of a consumer", "maxUnackedMessagesOnConsumer"),
  maxUnackedMessagesPerSubscription: cap(
    "Unacknowledged messages of a subscription",
    "maxUnackedMessagesOnSubscription",
  ),
  maxProducersPerTopic: cap("Producers of a topic", "maxProducers"),
  maxConsumersPerTopic: cap("Consumers of a topic", "maxConsumers"),
  maxConsumersPerSubscription: cap("Consumers of a subscription"),
  maxSubscriptionsPerTopic: cap("Subscriptions of a topic"),
  maxTopicsPerNamespace: cap("Topics of a namespace", null),
  maxMessageSize: {
    title: "Message size",
    namespaceRoute: null,
    topicRoute: "maxMessageSize",
    fields: [sizeField("", "At most", 1, { blank: [0, "the broker's limit"], most: 2 ** 31 - 1 })],
  },
  subscriptionTypesEnabled: {
    title: "Subscription types",
    fields: [subsetField("Allowed", ["Exclusive", "Shared", "Failover", "Key_Shared"])],
  },
  encryptionRequired: flag("Encryption required", null),
  autoTopicCreation: {
    title: "Creating topics on first use",
    topicRoute: null,
    fields: [
      flagField("allowAutoTopicCreation", "On", true),
      choiceField("topicType", "Type", { "non-partitioned": "not partitioned", partitioned: "partitioned" }),
      countField("defaultNumPartitions", "Partitions", { blank: unset("none"), least: 1, most: 10_000 }),
    ],
    mistake: ({ topicType, defaultNumPartitions }) =>
      topicType === "partitioned" && !defaultNumPartitions
        ? "Partitions: type how many each new topic gets."
        : undefined,
  },
  autoSubscriptionCreation: {
    title: "Creating subscriptions on first use",
    fields: [flagField("allowAutoSubscriptionCreation", "On", true)],
  },
  schemaCompatibilityStrategy: {
    title: "Schema compatibility",
    fields: [choiceField("", "Strategy", Object.fromEntries(STRATEGIES.split(" ").map((name) => [name, name])))],
  },
  schemaValidationEnforced: flag("Schema required"),
  isAllowAutoUpdateSchema: flag("Producers may add schemas", null, true),
};
