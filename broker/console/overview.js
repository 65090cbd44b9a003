// The first page: the broker's totals and charts, and its topics.

import { get, Topic } from "./api.js";
import { Chart, Rates } from "./chart.js";
import { button, card, el, faint, Pager, show, table, tiles } from "./dom.js";
import { bytes, count, latency, rate } from "./format.js";

/** @type {[field: string, heading: string, format: (value: number) => string][]} */
const COLUMNS = [
  ["msgRateIn", "In", rate],
  ["msgRateOut", "Out", rate],
  ["msgBacklog", "Backlog", count],
  ["msgScheduled", "Scheduled", count],
  ["deadLettersHeld", "Dead letters", count],
  ["diskBytes", "Size", bytes],
];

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

/** @returns {import("./dom.js").View} */
function totals() {
  const [warnings, figures] = [el("div", { className: "error" }), el("div", { className: "tiles" })];
  const [traffic, commits] = [new Rates(), new Rates()];
  const charts = [
    new Chart("Messages", ["in", "out"], rate),
    new Chart("Throughput", ["in", "out"], (value) => `${bytes(value)}/s`, { base: 1024, least: 1024 }),
    new Chart("Commit latency", ["median", "p99"], latency, { least: 0.001 }),
    new Chart("Disk", ["used", "needed"], bytes, { base: 1024 }),
  ];
  const refresh = async () => {
    const [all, disk] = await Promise.all([get("ebbline/v1/totals"), get("ebbline/v1/storage", { limit: 0 })]);
    /** @type {[number | null, number][]} */
    const buckets = all.commitLatency;
    const [bounds, counts] = [buckets.map(([bound]) => bound), commits.next(...buckets.map(([, count]) => count))];
    const rates = traffic.next(all.msgInCounter, all.msgOutCounter, all.bytesInCounter, all.bytesOutCounter);
    charts[0].add(rates[0], rates[1]);
    charts[1].add(rates[2], rates[3]);
    charts[2].add(quantile(bounds, counts, 0.5), quantile(bounds, counts, 0.99));
    charts[3].add(disk.diskBytes, disk.liveBytes);
    const damage = disk.damage.map((/** @type {string} */ damage) => el("p", {}, `Damage in ${damage}`));
    show(warnings, disk.full && el("p", {}, "The disk is full, so producers are refused."), ...damage);
    const shown = {
      Topics: count(all.topics),
      Backlog: count(all.msgBacklog),
      Scheduled: count(all.msgScheduled),
      "Dead letters": count(all.deadLettersHeld),
      "On disk": bytes(disk.diskBytes),
      Free: bytes(disk.freeBytes),
    };
    show(figures, ...tiles(shown));
  };
  const drawn = el("div", { className: "charts" }, ...charts.map((chart) => chart.node));
  return { node: el("div", { className: "stack" }, warnings, figures, drawn), refresh };
}

/** The broker searches, sorts and pages, so that the number of topics costs the browser nothing.
 * @returns {import("./dom.js").View} */
function topics() {
  const [list, pager] = [el("div", { className: "stack" }), new Pager()];
  let sort = "diskBytes";
  const oninput = () => {
    pager.starts = [];
    dispatchEvent(new Event("changed"));
  };
  const search = el("input", { type: "search", placeholder: "Search", ariaLabel: "Search topics", oninput });
  /** @param {string} field @param {string} heading */
  const sorter = (field, heading) => {
    const choose = () => void ([sort, pager.starts] = [field, []]);
    return Object.assign(button(heading, choose), { ariaPressed: String(field === sort) });
  };
  const refresh = async () => {
    const page = await get("ebbline/v1/topics", { search: search.value, sort, ...pager.query });
    const rows = page.topics.map((/** @type {any} */ line) => [
      el("a", { href: new Topic(line.topic).link }, line.topic.replace(/^persistent:\/\//, "")),
      ...COLUMNS.map(([field, , format]) => format(line[field])),
    ]);
    /** @type {[Node, string?][]} */
    const columns = COLUMNS.map(([field, heading]) => [sorter(field, heading), "number"]);
    const none = search.value ? "No topic matches." : "No topics yet. Try: ebbline produce my-topic -m hello";
    const body = page.total ? table([[sorter("topic", "Topic")], ...columns], rows) : faint(none);
    show(list, body, pager.controls(page.total, rows.length, page.topics.at(-1)?.topic));
  };
  return { node: card("Topics", [search], list), refresh };
}

export const overview = () => [totals(), topics()];
