// The first page, with the broker's totals, topics and namespaces; and a namespace's page.

import { Fragment, h } from "../vendor/preact.js";
import { Topics } from "../cards/topics.js";
import { useAddress } from "../kit/address.js";
import { get, Namespace } from "../kit/api.js";
import { Chart, useRates } from "../kit/chart.js";
import { bytes, count, latency, rate } from "../kit/format.js";
import { useLive } from "../kit/live.js";
import { card, faint, heading, link, Search, tiles, warning } from "../kit/parts.js";
import { Policies } from "../policies/card.js";
import { levelsOf } from "../policies/form.js";

const NAMESPACES_SHOWN = 100;

/**
 * Estimates a quantile from cumulative buckets, as Prometheus does.
 * @param {(number | null)[]} bounds @param {(number | undefined)[]} counts @param {number} share
 */
function quantile(bounds, counts, share) {
  const wanted = (counts.at(-1) ?? 0) * share;
  if (!wanted) return undefined;
  const index = counts.findIndex((count) => (count ?? 0) >= wanted);
  const [low, below] = [bounds[index - 1] ?? 0, counts[index - 1] ?? 0];
  return low + ((bounds[index] ?? low) - low) * ((wanted - below) / ((counts[index] ?? 0) - below));
}

/** @param {{ reply: [totals: any, storage: any] }} props */
function Charts({ reply }) {
  const [all, disk] = reply;
  /** @type {[number | null, number][]} */
  const buckets = all.commitLatency;
  const [bounds, commits] = [
    buckets.map(([bound]) => bound),
    useRates(
      reply,
      buckets.map(([, count]) => count),
    ),
  ];
  const rates = useRates(reply, [all.msgInCounter, all.msgOutCounter, all.bytesInCounter, all.bytesOutCounter]);
  const [names, throughput] = [["in", "out"], (/** @type {number} */ value) => `${bytes(value)}/s`];
  const latencies = [0.5, 0.99].map((share) => quantile(bounds, commits, share));
  return h(
    "div",
    { class: "charts" },
    h(Chart, { reply, title: "Messages", names, format: rate, values: rates.slice(0, 2) }),
    h(Chart, {
      reply,
      title: "Throughput",
      names,
      format: throughput,
      values: rates.slice(2),
      base: 1024,
      least: 1024,
    }),
    h(Chart, {
      reply,
      title: "Commit latency",
      names: ["median", "p99"],
      format: latency,
      values: latencies,
      least: 0.001,
    }),
    h(Chart, {
      reply,
      title: "Disk",
      names: ["used", "needed"],
      format: bytes,
      values: [disk.diskBytes, disk.liveBytes],
      base: 1024,
    }),
  );
}

function Totals() {
  const load = () =>
    Promise.all([get("ebbline/v1/totals", { grouped: true }), get("ebbline/v1/storage", { limit: 0 })]);
  const reply = useLive(load, []);
  if (!reply) return null;
  const [all, disk] = reply;
  return h(
    Fragment,
    null,
    disk.full && warning("The disk is full, so producers are refused."),
    disk.bucketTrouble && warning(`Requests to the bucket fail: ${disk.bucketTrouble}`),
    disk.damage.map((/** @type {string} */ damage) => warning(`Damage in ${damage}`)),
    tiles({
      Topics: count(all.topics),
      Backlog: count(all.msgBacklog),
      Scheduled: count(all.msgScheduled),
      "Dead letters": count(all.deadLettersHeld),
      "On disk": bytes(disk.diskBytes),
      Free: bytes(disk.freeBytes),
    }),
    h(Charts, { reply }),
  );
}

/** @param {{ names: string[] }} props */
function Namespaces({ names }) {
  const search = useAddress().get("namespaces")?.toLowerCase() ?? "";
  const found = names.filter((name) => name.toLowerCase().includes(search));
  const links = found
    .slice(0, NAMESPACES_SHOWN)
    .map((name) => h("span", { key: name }, link(Namespace.linkTo(name), name)));
  return card(
    "Namespaces",
    [names.length > NAMESPACES_SHOWN && h(Search, { label: "Search namespaces", name: "namespaces" })],
    found.length ? h("div", { class: "row spaced" }, links) : faint("None."),
    found.length > links.length && faint(`These are the first of ${count(found.length)}.`),
  );
}

/** Only a superuser may see the totals. @param {{ isSuperuser: boolean, namespaces: string[] }} props */
export function Overview({ isSuperuser, namespaces }) {
  return h(Fragment, null, isSuperuser && h(Totals, null), h(Topics, null), h(Namespaces, { names: namespaces }));
}

/** @param {{ namespace: Namespace }} props */
export function NamespacePage({ namespace }) {
  const policies = h(Policies, { levels: levelsOf(namespace) });
  return h(Fragment, null, heading("Namespace", namespace.name), h(Topics, { namespace: namespace.name }), policies);
}
