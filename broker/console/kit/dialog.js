// Dialogs. Each is rendered apart from the page, so no refresh touches what is typed into it.

import { useRef, useState } from "../vendor/hooks.js";
import { h, render } from "../vendor/preact.js";
import { reason } from "./api.js";
import { isRepeatedClick, report, row, warning } from "./parts.js";

/** @typedef {import("./parts.js").Children} Children */

/** @param {import("../vendor/preact.js").VNode<any>} content */
export function openDialog(content, className = "") {
  closeDialog();
  const dialog = Object.assign(document.createElement("dialog"), { className });
  dialog.onclose = () => {
    render(null, dialog);
    dialog.remove();
  };
  dialog.setAttribute("aria-labelledby", "dialog-title");
  document.body.append(dialog);
  render(content, dialog);
  dialog.showModal();
}

export function closeDialog() {
  /** @type {HTMLDialogElement | null} */ (document.querySelector("dialog[open]"))?.close();
}

/** @param {string} text */
export const dialogTitle = (text) => h("h2", { id: "dialog-title" }, text);

/**
 * A dialog's content, with a button that runs `action`. If that fails, the dialog stays and shows why.
 *
 * `check` runs first. If it returns a warning, that is shown instead, and only a second press goes ahead. A change
 * to any input withdraws the warning, so it is never about other values than those that are acted on.
 * @param {{ title: string, verb: string, action: () => Promise<string | void>, destroys?: boolean,
 *   check?: () => Promise<string | undefined>, children?: Children }} props
 */
export function Question({ title, verb, action, destroys, check, children }) {
  const [[error, risk], setNotes] = useState(["", ""]);
  const [isBusy, edits, form] = [useRef(false), useRef(0), useRef(/** @type {HTMLFormElement | null} */ (null))];
  const onInput = () => {
    edits.current += 1;
    setNotes(["", ""]);
  };
  const submit = async () => {
    const [dialog, editsBefore] = [form.current?.closest("dialog"), edits.current];
    const found = risk ? undefined : await check?.();
    if (edits.current !== editsBefore || !dialog?.open) return;
    if (found) return setNotes(["", found]);
    report(await action());
    dialog.close();
  };
  const onSubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (isBusy.current) return;
    isBusy.current = true;
    await submit().catch((failure) => (form.current ? setNotes([reason(failure), ""]) : report(reason(failure))));
    isBusy.current = false;
  };
  const onClick = (/** @type {MouseEvent} */ event) => isRepeatedClick(event) && event.preventDefault();
  const go = h(
    "button",
    { class: destroys || risk ? "primary danger" : "primary", onClick },
    risk ? `${verb} anyway` : verb,
  );
  const back = h("button", { type: "button", onClick: (event) => isRepeatedClick(event) || closeDialog() }, "Back");
  const notes = h("div", { role: "alert" }, error && h("p", { class: "error" }, error), risk && warning(risk));
  return h(
    "form",
    { class: "stack", ref: form, onSubmit, onInput },
    dialogTitle(title),
    children,
    notes,
    row(back, go),
  );
}

/** Asks before something is destroyed. Back has the focus.
 * @param {string} verb @param {(string | false)[]} sentences @param {() => Promise<string | void>} action */
export function confirmLoss(verb, sentences, action) {
  const text = sentences.map((sentence) => sentence && h("p", null, sentence));
  openDialog(h(Question, { title: `${verb}?`, verb, action, destroys: true }, ...text));
}
