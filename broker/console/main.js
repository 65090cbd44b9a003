// Chooses the page from the address, and keeps it fresh.

import { Refusal, token, Topic } from "./api.js";
import { card, el, faint, reason } from "./dom.js";
import { overview } from "./overview.js";
import { topicPage } from "./topic.js";

const REFRESH_MS = 2000;

const [page, trouble, forget] = ["page", "trouble", "forget"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);
/** @type {import("./dom.js").View[]} */
let views = [];
let [isRefreshing, isStale] = [false, false];

/** @param {string} why */
function askForToken(why) {
  // What a header cannot carry is no token.
  const input = el("input", { type: "password", required: true, ariaLabel: "Token", pattern: String.raw`\s*[!-~]+\s*` });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    token.set(input.value.trim());
    open();
  };
  const form = el("form", { className: "row", onsubmit }, input, el("button", { className: "primary" }, "Sign in"));
  views = [];
  trouble.textContent = token.get() ? why : "";
  page.replaceChildren(card("This broker needs a token", [], faint("It is kept until this tab closes."), form));
  input.focus();
}

/** One refresh runs at a time, so that an old answer never replaces a newer one. */
async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale && views.length) {
    isStale = false;
    const shown = views;
    const outcomes = await Promise.allSettled(shown.map((view) => view.refresh()));
    if (shown !== views) continue;
    const error = outcomes.find((outcome) => outcome.status === "rejected")?.reason;
    trouble.textContent = error ? reason(error) : "";
    if (error instanceof Refusal && error.status === 401) askForToken(error.message);
  }
  isRefreshing = false;
}

function open() {
  const address = new URLSearchParams(location.hash.slice(1));
  const name = address.get("topic");
  document.querySelector("dialog")?.close();
  document.title = name ? `${name} · Ebbline` : "Ebbline";
  forget.hidden = !token.get();
  try {
    views = name ? topicPage(new Topic(name), address.get("subscription")) : overview();
  } catch (error) {
    views = [];
    trouble.textContent = reason(error);
  }
  page.replaceChildren(...views.map((view) => view.node));
  void refresh();
}

forget.onclick = () => {
  token.forget();
  open();
};
addEventListener("hashchange", open);
addEventListener("changed", refresh);
setInterval(() => document.hidden || refresh(), REFRESH_MS);
open();
