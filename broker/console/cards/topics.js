// A list of topics. The broker searches, sorts and pages, so their number costs the browser nothing.

import { h } from "../vendor/preact.js";
import { changeAddress, useAddress } from "../kit/address.js";
import { get, Topic } from "../kit/api.js";
import { bytes, count, counted, rate } from "../kit/format.js";
import { useLive } from "../kit/live.js";
import { card, faint, link, Search } from "../kit/parts.js";
import { offsetPager, PAGE_ROWS, table } from "../kit/table.js";

/** @type {[field: string, heading: string, format: (value: number) => string][]} */
const FIGURES = [
  ["msgRateIn", "In", rate],
  ["msgRateOut", "Out", rate],
  ["msgBacklog", "Backlog", count],
  ["msgScheduled", "Scheduled", count],
  ["deadLettersHeld", "Dead letters kept", count],
  ["diskBytes", "Size", bytes],
];

/** @param {any} line @returns {import("../kit/table.js").Row} */
function rowOf(line) {
  const name = [
    link(Topic.linkTo(line.topic), line.topic.replace(/^persistent:\/\//, "")),
    line.partitions > 0 && h("span", { class: "level" }, counted(line.partitions, "partition")),
  ];
  return [line.topic, [name, ...FIGURES.map(([field, , format]) => format(line[field]))]];
}

/** All topics, those of one `namespace`, or the partitions of one `topic`.
 * @param {{ namespace?: string, topic?: string }} props */
export function Topics({ namespace, topic }) {
  const [address, title] = [useAddress(), topic ? "Partitions" : "Topics"];
  const [search, offset] = [address.get("search"), address.get("offset")];
  const sort = address.get("sort") ?? (topic ? "topic" : "diskBytes");
  const query = { namespace, topic, grouped: !topic, search, sort, offset, limit: PAGE_ROWS };
  const load = async () => ({ ...(await get("ebbline/v1/topics", query)), asked: JSON.stringify(query) });
  const page = useLive(load, [search, sort, offset]);

  /** @param {string} field @param {string} heading */
  const sorter = (field, heading) => {
    const onClick = () => changeAddress({ sort: field, offset: "" });
    return h("button", { type: "button", "aria-pressed": field === sort, onClick }, heading);
  };
  /** @type {import("../kit/table.js").Column[]} */
  const figures = FIGURES.map(([field, heading]) => [sorter(field, heading), "number"]);
  const none = search ? "No topic matches." : "No topics yet. Try: ebbline produce my-topic -m hello";
  return card(
    title,
    [h(Search, { label: `Search ${title.toLowerCase()}`, name: "search", page: "offset" })],
    page &&
      (page.total
        ? table([[sorter("topic", "Topic"), "name"], ...figures], page.topics.map(rowOf), page.asked)
        : faint(none)),
    page && offsetPager("offset", page),
  );
}
