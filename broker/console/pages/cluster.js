// The nodes, their shards, and how far the bucket is behind. A single broker is one node with one shard.

import { Fragment, h } from "../vendor/preact.js";
import { get } from "../kit/api.js";
import { bytes, count } from "../kit/format.js";
import { useLive } from "../kit/live.js";
import { card, faint, heading, tiles, warning } from "../kit/parts.js";
import { table } from "../kit/table.js";

/** @typedef {import("../kit/table.js").Row} Row */

/** @param {any[]} nodes */
function nodesCard(nodes) {
  /** @param {any} node @returns {Row} */
  const line = ({ name, state, serviceUrl, shards, trouble }) => [
    name,
    [name, state, serviceUrl, shards.join(", ") || "none", trouble && warning(trouble)],
  ];
  return card(
    "Nodes",
    [],
    table([["Name", "short"], ["State", "short"], ["URL", "short"], ["Shards"], ["Trouble"]], nodes.map(line)),
  );
}

/** @param {any[]} shards @param {any} storage */
function shardsCard(shards, storage) {
  /** @param {any} shard @returns {Row} */
  const line = ({ shard, node, plannedNode, topics, trouble }) => {
    const usage = storage?.objectStore && storage.shards.find((/** @type {any} */ each) => each.shard === shard);
    const place = `${node ?? "not served"}${plannedNode && plannedNode !== node ? `, moving to ${plannedNode}` : ""}`;
    const sizes = usage ? [usage.bucketBytes, usage.unuploadedBytes].map(bytes) : ["–", "–"];
    return [String(shard), [shard, place, count(topics), ...sizes, trouble && warning(trouble)]];
  };
  /** @type {import("../kit/table.js").Column[]} */
  const figures = ["Topics and partitions", "In the bucket", "Not uploaded yet"].map((heading) => [heading, "number"]);
  return card("Shards", [], table([["Shard", "short"], ["Node", "short"], ...figures, ["Trouble"]], shards.map(line)));
}

export function ClusterPage() {
  // Apart, because the storage figures wait for a shard that is moving, and that is when the nodes matter most.
  const status = useLive(() => get("ebbline/v1/cluster"), []);
  const storage = useLive(() => get("ebbline/v1/storage", { limit: 0 }), []);
  if (!status) return null;
  const served = status.shards.filter((/** @type {any} */ shard) => shard.node !== null).length;
  return h(
    Fragment,
    null,
    heading(status.etcdAnswers === null ? "A single broker" : "Cluster", status.name),
    status.etcdAnswers === false &&
      warning("etcd does not answer. Messages flow, but no shard can move and no policy can change."),
    status.metadataOutdated &&
      warning("etcd is older than the data, so policies release nothing until `ebbline cluster resume`."),
    storage?.bucketTrouble && warning(`Requests to the bucket fail: ${storage.bucketTrouble}`),
    tiles({
      Nodes: count(status.nodes.length),
      "Shards served": `${served} of ${status.shards.length}`,
      ...(storage?.objectStore && {
        "In the bucket": bytes(storage.bucketBytes),
        "Not uploaded yet": bytes(storage.unuploadedBytes),
      }),
    }),
    storage &&
      faint(
        storage.objectStore
          ? `The bucket is ${storage.objectStore}.`
          : "There is no bucket, so the disk has the only copy.",
      ),
    nodesCard(status.nodes),
    shardsCard(status.shards, storage),
  );
}
