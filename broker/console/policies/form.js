// Setting and removing a policy at one of its levels, with a warning first if messages would be lost.

import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { call, get, pulsarSegment, reason } from "../kit/api.js";
import { confirmLoss, openDialog, Question } from "../kit/dialog.js";
import { counted } from "../kit/format.js";
import { faint, labelled } from "../kit/parts.js";
import { readAll, valueOf } from "./fields.js";
import { POLICIES } from "./kinds.js";

/** @typedef {import("./kinds.js").Policy} Policy */
/** @typedef {import("./fields.js").Field} Field */
/** A place where policies are set, with the stems of its routes.
 * @typedef {{ kind: string, name: string, own: string, pulsar: string }} Level */

/** The levels that apply to a page, narrowest first.
 * @param {import("../kit/api.js").Namespace} namespace @param {import("../kit/api.js").Topic} [topic]
 * @param {string} [subscription] @returns {Level[]} */
export function levelsOf(namespace, topic, subscription) {
  const levels = [{ kind: "namespace", name: namespace.name, own: namespace.own, pulsar: namespace.pulsar }];
  if (!topic) return levels;
  const { parent } = topic;
  levels.unshift({ kind: "topic", name: parent.local, own: parent.own, pulsar: parent.pulsar });
  if (subscription !== undefined) {
    const pulsar = `${parent.pulsar}/${pulsarSegment(subscription)}`;
    levels.unshift({ kind: "subscription", name: subscription, own: parent.ownSubscription(subscription), pulsar });
  } else if (parent !== topic) {
    levels.unshift({ kind: "partition", name: topic.local, own: topic.own, pulsar: topic.pulsar });
  }
  return levels;
}

/** Undefined if the policy cannot be set there. @param {string} name @param {Level} level */
export function routeOf(name, level) {
  const { namespaceRoute = name, topicRoute = namespaceRoute, subscriptionRoute, isOwn } = POLICIES[name];
  const route = {
    namespace: namespaceRoute,
    subscription: subscriptionRoute,
    topic: topicRoute,
    partition: topicRoute,
  }[level.kind];
  return route ? `${isOwn ? level.own : level.pulsar}/${route}` : undefined;
}

/** @param {Policy} policy @param {any} value */
export function describePolicy({ fields, describe }, value) {
  if (value === null && fields.length > 1) return "none";
  const words = fields.map((field) => field.describe(valueOf(field, value)));
  if (describe) return describe(words, value);
  return fields.map(({ label }, index) => (index ? `${label.toLowerCase()}: ${words[index]}` : words[0])).join(", ");
}

/** What would be lost if `value` applied at `level`, in place of `before`.
 * @param {Policy} policy @param {any} value @param {any} before @param {Level} level */
async function riskOf(policy, value, before, level) {
  if (value === null && !policy.isRiskyUnset) return undefined;
  const loss = policy.loss?.(value);
  if (!loss) return policy.risk?.(value, before);
  const { state, ...limits } = loss;
  const lost = (await get(`${level.own}/beyond-limit`, limits))[state];
  // Within a namespace, some topics may have a policy of their own.
  const amount = `${level.kind === "namespace" ? "up to " : ""}${counted(lost, `${state} message`)}`;
  return lost
    ? `With “${describePolicy(policy, value)}”, ${amount} in ${level.name} will be dropped at once.`
    : undefined;
}

/** @param {Field} field @param {any} typed @param {(typed: any) => void} set */
function inputFor(field, typed, set) {
  const target = (/** @type {Event} */ event) => /** @type {HTMLInputElement} */ (event.target);
  const choices = Object.entries(field.choices ?? {});
  const onInput = (/** @type {Event} */ event) => set(target(event).value);
  /** @param {string} label @param {boolean} checked @param {(checked: boolean) => void} change */
  const checkbox = (label, checked, change) =>
    labelled(label, h("input", { type: "checkbox", checked, onInput: (event) => change(target(event).checked) }));
  switch (field.input) {
    case "text":
      return labelled(
        field.label,
        h("input", { value: typed, placeholder: field.placeholder, spellcheck: false, onInput }),
      );
    case "select":
      return labelled(
        field.label,
        h(
          "select",
          { value: typed, onInput },
          choices.map(([value, words]) => h("option", { value }, words)),
        ),
      );
    case "checkbox":
      return checkbox(field.label, typed, set);
    default:
      return choices.map(([name]) => {
        const others = /** @type {string[]} */ (typed).filter((other) => other !== name);
        return checkbox(name, typed.includes(name), (isOn) => set(isOn ? [...others, name] : others));
      });
  }
}

/** What is typed belongs to the form, not to a level, so choosing another level leaves it alone.
 * @param {{ name: string, levels: Level[], inForce: any }} props */
function PolicyForm({ name, levels, inForce }) {
  const policy = POLICIES[name];
  const [typed, setTyped] = useState(() => policy.fields.map((field) => field.write(valueOf(field, inForce))));
  const [level, setLevel] = useState(levels[0]);
  const read = () => {
    const value = readAll(policy.fields, typed);
    const mistake = policy.mistake?.(value);
    if (mistake) throw new Error(mistake);
    return value;
  };
  let effect;
  try {
    effect = `${policy.title} on the ${level.kind} ${level.name} will be: ${describePolicy(policy, read())}.`;
  } catch (error) {
    effect = reason(error);
  }
  const check = async () => riskOf(policy, read(), inForce, level);
  const action = async () => {
    await call("POST", routeOf(name, level) ?? "", read());
    return `${policy.title}: set on the ${level.kind}.`;
  };
  const onInput = (/** @type {Event} */ event) =>
    setLevel(levels[/** @type {HTMLSelectElement} */ (event.target).selectedIndex]);
  return h(
    Question,
    { title: policy.title, verb: "Save", check, action },
    labelled(
      "Set on the",
      h(
        "select",
        { value: level.kind, onInput },
        levels.map(({ kind }) => h("option", { value: kind }, kind)),
      ),
    ),
    ...policy.fields.map((field, index) =>
      inputFor(field, typed[index], (value) => setTyped((all) => all.with(index, value))),
    ),
    faint(effect),
  );
}

/** @param {string} name @param {Level[]} levels */
export async function editPolicy(name, levels) {
  const inForce = (await get(`${levels[0].own}/policies`))[name].value;
  openDialog(h(PolicyForm, { name, inForce, levels: levels.filter((level) => routeOf(name, level)) }));
}

/** @param {string} name @param {Level} level @param {{ value: any, ifRemoved: any }} inForce */
export async function removePolicy(name, level, { value, ifRemoved }) {
  const policy = POLICIES[name];
  const what = `${policy.title} is removed from the ${level.kind} ${level.name}, which then has: ${describePolicy(policy, ifRemoved)}.`;
  const action = () =>
    call("DELETE", routeOf(name, level) ?? "").then(() => `${policy.title}: removed from the ${level.kind}.`);
  confirmLoss("Remove", [what, (await riskOf(policy, ifRemoved, value, level)) ?? false], action);
}
