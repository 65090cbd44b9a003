// The policies in force, where each comes from, and a form to change it.

import { call, get } from "./api.js";
import { actions, ask, button, card, destructive, el, faint, field, show, table } from "./dom.js";
import { bytes, counted, period } from "./format.js";

/**
 * `start` gives a field its type: a number, a flag, text, or a list of choices. `key` is absent if the field is
 * the whole value.
 * @typedef {{ key?: string, label: string, start: number | boolean | string | string[], optional?: boolean }} Field
 * @typedef {object} Policy
 * @property {string} title
 * @property {(value: any) => string} describe
 * @property {Field[]} fields
 * @property {string} [route] if it is not the policy's name
 * @property {string} [topicRoute] if it is not the namespace's
 * @property {boolean} [isOwn] whether its route is Ebbline's
 * @property {string} [warning] what setting it can destroy
 */

const QUOTA_ACTIONS = ["producer_request_hold", "producer_exception", "consumer_backlog_eviction"];

/** @param {number} limit @param {(limit: number) => string} format */
const orUnlimited = (limit, format) => (limit < 0 ? "unlimited" : format(limit));

/** @param {string} title @param {string} kind @param {Field} limit @param {(limit: number) => string} format
 * @returns {Policy} */
function quota(title, kind, limit, format) {
  return {
    title,
    route: `backlogQuota?backlogQuotaType=${kind}`,
    describe: (value) => `${orUnlimited(value[limit.key ?? ""], format)}, then ${value.policy}`,
    fields: [limit, { key: "policy", label: "Over the limit", start: QUOTA_ACTIONS }],
    warning: "Eviction drops the oldest unacknowledged messages.",
  };
}

/** @param {string} title @param {string} label @param {(value: number) => string} format @returns {Policy} */
function amount(title, label, format) {
  const fields = [{ label: `${label} (0 is off)`, start: 0 }];
  return { title, describe: (value) => (value ? format(value) : "off"), fields };
}

/** @type {Record<string, Policy>} */
const POLICIES = {
  retention: {
    title: "Retention",
    describe: ({ retentionTimeInMinutes: minutes, retentionSizeInMB: size }) =>
      minutes && size
        ? `time ${orUnlimited(minutes * 60, period)}, size ${orUnlimited(size * 2 ** 20, bytes)}`
        : "nothing once acknowledged",
    fields: [
      { key: "retentionTimeInMinutes", label: "Minutes (-1 is unlimited)", start: 0 },
      { key: "retentionSizeInMB", label: "MiB (-1 is unlimited)", start: 0 },
    ],
    warning: "Acknowledged messages beyond either limit are deleted. 0 in either keeps nothing.",
  },
  messageTTL: { ...amount("TTL", "Seconds", period), warning: "Older messages expire, acknowledged or not." },
  destination_storage: quota(
    "Backlog quota, by size",
    "destination_storage",
    { key: "limitSize", label: "Bytes (-1 is none)", start: -1 },
    bytes,
  ),
  message_age: quota(
    "Backlog quota, by age",
    "message_age",
    { key: "limitTime", label: "Seconds (-1 is none)", start: -1 },
    period,
  ),
  "dead-letter-policy": {
    title: "Dead letters",
    isOwn: true,
    describe: ({ maxRedeliverCount, enabled, topic }) =>
      `after ${counted(maxRedeliverCount + 1, "failure")}, ${enabled ? `to ${topic ?? "its own -DLQ topic"}` : "dropped"}`,
    fields: [
      { key: "maxRedeliverCount", label: "Redeliveries", start: 5 },
      { key: "enabled", label: "Keep them (or else drop them)", start: true },
      { key: "topic", label: "Topic", start: "", optional: true },
      { key: "ackTimeoutMs", label: "Acknowledgement timeout, ms", start: 0, optional: true },
      { key: "expiredToDeadLetter", label: "Expired messages too", start: false },
      { key: "replayAfterMs", label: "Replay after, ms", start: 0, optional: true },
    ],
  },
  "delay-policy": {
    title: "Delays on Exclusive and Failover",
    isOwn: true,
    describe: (value) => (value.allSubscriptionTypes ? "on" : "off"),
    fields: [{ key: "allSubscriptionTypes", label: "They wait for delayed messages", start: false }],
  },
  deduplication: {
    title: "Deduplication",
    topicRoute: "deduplicationEnabled",
    describe: (value) => (value ? "on" : "off"),
    fields: [{ label: "On", start: false }],
  },
  subscriptionExpirationTime: {
    ...amount("Subscription expiry", "Minutes", (minutes) => period(minutes * 60)),
    warning: "A subscription that has had no consumer for this long is deleted, with its backlog.",
  },
  compactionThreshold: amount("Compaction threshold", "Bytes", bytes),
};

/** @param {string[]} choices @param {string} value */
function select(choices, value) {
  return el("select", {}, ...choices.map((choice) => el("option", { selected: choice === value }, choice)));
}

/** @param {Field} field @param {any} value @returns {[HTMLElement, () => unknown]} An input, and how to read it. */
function input({ start, optional }, value) {
  if (Array.isArray(start)) {
    const node = select(start, value);
    return [node, () => node.value];
  }
  if (typeof start === "boolean") {
    const node = el("input", { type: "checkbox", checked: value ?? start });
    return [node, () => node.checked];
  }
  const [type, text] = [typeof start === "number" ? "number" : "text", String(value ?? (optional ? "" : start))];
  const node = el("input", { type, value: text, required: !optional, placeholder: optional ? "not set" : "" });
  return [node, () => (node.value === "" ? undefined : type === "number" ? node.valueAsNumber : node.value)];
}

/** @param {import("./api.js").Topic} topic @param {string | null} subscription @returns {import("./dom.js").View} */
export function policies(topic, subscription) {
  const body = el("div");
  const { parent } = topic;
  /** The routes of each level, Ebbline's and Pulsar's, narrowest first. @type {Record<string, string[]>} */
  const bases = {
    ...(subscription !== null && { subscription: [parent.ownSubscription(subscription)] }),
    ...(subscription === null && parent !== topic && { partition: [topic.own, topic.pulsar] }),
    topic: [parent.own, parent.pulsar],
    namespace: [topic.ownNamespace, topic.pulsarNamespace],
  };
  const levels = Object.keys(bases);
  const inForceOn = (/** @type {string} */ level) => get(`${bases[level][0]}/policies`);

  /** @param {string} name @param {string} level */
  const path = (name, level) => {
    const { route = name, topicRoute = route, isOwn } = POLICIES[name];
    return `${bases[level][isOwn ? 0 : 1]}/${level === "namespace" ? route : topicRoute}`;
  };

  /** @param {string} name */
  const edit = async (name) => {
    const { title, fields, warning } = POLICIES[name];
    const values = await Promise.all(levels.map(async (level) => (await inForceOn(level))[name].value));
    const [where, form] = [select(levels, levels[0]), el("div", { className: "stack" })];
    /** @type {ReturnType<typeof input>[]} */
    let inputs = [];
    where.onchange = () => {
      const value = values[where.selectedIndex];
      inputs = fields.map((each) => input(each, each.key ? value?.[each.key] : value));
      const reach = where.value === "namespace" && `This applies throughout ${topic.namespace}.`;
      const notes = [reach, warning].map((note) => note && faint(note));
      form.replaceChildren();
      show(form, ...fields.map(({ label }, index) => field(label, inputs[index][0])), ...notes);
    };
    where.dispatchEvent(new Event("change"));
    const action = async () => {
      // What the form has no field for stays as it is.
      const changed = Object.fromEntries(fields.map(({ key }, index) => [key, inputs[index][1]()]));
      const value = fields[0].key ? { ...values[where.selectedIndex], ...changed } : inputs[0][1]();
      await call("POST", path(name, where.value), value);
      return `${title}: set on the ${where.value}.`;
    };
    ask(title, [field("Set on the", where), form], { verb: "Save", action });
  };

  /** @param {string} name @param {string} level */
  const remove = (name, level) => call("DELETE", path(name, level)).then(() => `Removed from the ${level}.`);

  const refresh = async () => {
    const inForce = await inForceOn(levels[0]);
    const rows = (subscription === null ? Object.keys(POLICIES) : ["dead-letter-policy"]).map((name) => {
      const [{ title, describe }, { value, level }] = [POLICIES[name], inForce[name]];
      const what = `${title} is removed from the ${level}. The level above applies, and may keep less.`;
      const buttons = actions(
        levels.includes(level) && destructive("Remove", what, () => remove(name, level)),
        button("Edit", () => edit(name)),
      );
      const from = el("span", { className: "level" }, level === "exempt" ? "lifted for dead letters" : level);
      return [title, value === null ? "none" : describe(value), from, buttons];
    });
    show(body, table([["Policy"], ["In force"], ["From"], ["", "actions"]], rows));
  };
  return { node: card("Policies", [], body), refresh };
}
