// One message: the start of it in a table, and all of it in a dialog.

import { useMemo, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { get } from "../kit/api.js";
import { closeDialog, dialogTitle, openDialog } from "../kit/dialog.js";
import { asHex, asText, bytes, count, decodeBase64, time } from "../kit/format.js";
import { button, faint, row, warning } from "../kit/parts.js";
import { table } from "../kit/table.js";

export const PREVIEW_BYTES = 60;
/** A browser lays out text slowly, so a large payload is shown this many characters at a time. */
const PART_CHARACTERS = 256 * 1024;
const HEX_LINE_BYTES = 16;
/** About as many characters as a part of text. */
const HEX_PART_BYTES = 64 * 1024;

/** @param {{ payloadBase64: string, size: number }} message */
export function preview({ payloadBase64, size }) {
  const [data, isCut] = [decodeBase64(payloadBase64).subarray(0, PREVIEW_BYTES), size > PREVIEW_BYTES];
  const text = asText(data, isCut);
  const hex = `${asHex(data.subarray(0, HEX_LINE_BYTES))}${size > HEX_LINE_BYTES ? "…" : ""}`;
  return h("code", null, text === undefined ? hex : `${text}${isCut ? "…" : ""}`);
}

/** Indents JSON without parsing its numbers, which could change them. Undefined if it is not JSON.
 * @param {string} text */
function asJson(text) {
  const { rawJSON } = /** @type {any} */ (JSON);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const keepNumbers = (_, value, context) => (typeof value === "number" && context ? rawJSON(context.source) : value);
  try {
    return JSON.stringify(JSON.parse(text, keepNumbers), null, 2);
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} data @param {number} start */
function hexLines(data, start) {
  const lines = [];
  for (let at = start; at < Math.min(data.length, start + HEX_PART_BYTES); at += HEX_LINE_BYTES) {
    lines.push(`${at.toString(16).padStart(8, "0")}  ${asHex(data.subarray(at, at + HEX_LINE_BYTES))}`);
  }
  return lines.join("\n");
}

/** @param {string} id @param {Uint8Array<ArrayBuffer>} data */
function download(id, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `message-${id.replaceAll(":", "-")}.bin` }).click();
  URL.revokeObjectURL(href);
}

/** @param {{ id: string, data: Uint8Array<ArrayBuffer> }} props */
function Payload({ id, data }) {
  /** @type {Record<string, string | undefined>} */
  const texts = useMemo(() => {
    const text = asText(data, false);
    return { Text: text, JSON: text && asJson(text) };
  }, [data]);
  const [[form, part], choose] = useState(
    /** @type {[string, number]} */ ([texts.Text === undefined ? "Hex" : "Text", 0]),
  );
  const text = texts[form];
  const parts = Math.ceil(text === undefined ? data.length / HEX_PART_BYTES : text.length / PART_CHARACTERS);
  const shown =
    text?.slice(part * PART_CHARACTERS, (part + 1) * PART_CHARACTERS) ?? hexLines(data, part * HEX_PART_BYTES);

  const chooser = (/** @type {string} */ name) => {
    const disabled = name !== "Hex" && texts[name] === undefined;
    return h(
      "button",
      { type: "button", disabled, "aria-pressed": name === form, onClick: () => choose([name, 0]) },
      name,
    );
  };
  const step = (/** @type {string} */ label, /** @type {number} */ to) =>
    h("button", { type: "button", disabled: to < 0 || to >= parts, onClick: () => choose([form, to]) }, label);
  return h(
    "div",
    { class: "stack" },
    row(
      ...["Text", "JSON", "Hex"].map(chooser),
      button("Download", () => download(id, data)),
    ),
    h("pre", { tabIndex: 0, "aria-label": "Payload" }, shown),
    parts > 1 &&
      row(faint(`Part ${part + 1} of ${parts}`), step("Earlier part", part - 1), step("Later part", part + 1)),
  );
}

/** @param {string} noun @param {string} path of the route that gives it whole */
export async function readMessage(noun, path) {
  const message = await get(path);
  const data = decodeBase64(message.payloadBase64);
  const facts = {
    Key: message.key ?? "none",
    Published: time(message.time),
    Producer: message.producer,
    Size: `${count(message.size)} bytes`,
  };
  const rows = (/** @type {Record<string, string>} */ pairs) =>
    Object.entries(pairs).map(([name, value]) => /** @type {import("../kit/table.js").Row} */ ([name, [name, value]]));
  const properties = rows(message.properties);
  const content = h(
    "div",
    { class: "stack" },
    dialogTitle(`${noun} ${message.id}`),
    message.isPacked && warning("It is encrypted, or too large to unpack. These are its bytes as they are stored."),
    !message.isPacked && data.length < message.size && warning(`Only ${bytes(data.length)} of it can be shown.`),
    h(Payload, { id: message.id, data }),
    table([["Message"], [""]], rows(facts)),
    properties.length > 0 && table([["Property"], ["Value"]], properties),
    row(button("Close", closeDialog)),
  );
  openDialog(content, "wide");
}
