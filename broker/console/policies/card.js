// The policies in force, and the level that each comes from.

import { h } from "../vendor/preact.js";
import { changeAddress, useAddress } from "../kit/address.js";
import { get } from "../kit/api.js";
import { useLive } from "../kit/live.js";
import { button, card } from "../kit/parts.js";
import { table } from "../kit/table.js";
import { describePolicy, editPolicy, removePolicy, routeOf } from "./form.js";
import { POLICIES } from "./kinds.js";

/** @param {{ levels: import("./form.js").Level[] }} props */
export function Policies({ levels }) {
  const inForce = useLive(() => get(`${levels[0].own}/policies`), []);
  const showsAll = useAddress().has("policies");
  if (!inForce) return card("Policies", []);

  /** @param {string} name @returns {import("../kit/table.js").Row} */
  const line = (name) => {
    const [policy, { value, level: kind }] = [POLICIES[name], inForce[name]];
    const level = levels.find((each) => each.kind === kind);
    const buttons = [
      level && button("Remove", () => removePolicy(name, level, inForce[name]), { destroys: true }),
      button("Edit", () => editPolicy(name, levels)),
    ];
    const from = h("span", { class: "level" }, kind === "exempt" ? "lifted for dead letters" : kind);
    return [name, [policy.title, describePolicy(policy, value), from, buttons]];
  };
  const ofASubscription = levels[0].kind === "subscription";
  const canBeSet = (/** @type {string} */ name) =>
    (ofASubscription ? [levels[0]] : levels).some((level) => routeOf(name, level));
  const all = Object.keys(POLICIES).filter(canBeSet);
  const shown = all.filter(
    (name) => showsAll || ofASubscription || POLICIES[name].isCommon || inForce[name].level !== "broker",
  );
  const toggle = button(showsAll ? "Show fewer" : `Show all ${all.length}`, () =>
    changeAddress({ policies: showsAll ? "" : "all" }),
  );
  /** @type {import("../kit/table.js").Column[]} */
  const columns = [
    ["Policy", "name"],
    ["In force", "sentence"],
    ["From", "short"],
    ["", "actions"],
  ];
  return card("Policies", [!ofASubscription && toggle], table(columns, shown.map(line)));
}
