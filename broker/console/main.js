// The frame around every page: signing in, choosing the page from the address, and the warning when it is out of date.

import { useEffect, useErrorBoundary, useMemo, useState } from "./vendor/hooks.js";
import { Fragment, h, render } from "./vendor/preact.js";
import { useAddress } from "./kit/address.js";
import { get, Namespace, reason, Refusal, token, Topic } from "./kit/api.js";
import { closeDialog } from "./kit/dialog.js";
import { useLive, useTrouble } from "./kit/live.js";
import { button, card, faint, link, warning } from "./kit/parts.js";
import { ClusterPage } from "./pages/cluster.js";
import { NamespacePage, Overview } from "./pages/overview.js";
import { SubscriptionPage } from "./pages/subscription.js";
import { TopicPage } from "./pages/topic.js";

/** @typedef {{ role: string, isSuperuser: boolean, tenants: string[], namespaces: string[] }} Session */
/** The keys of the address that choose the page. The others are state within it.
 * @typedef {{ topic: string | null, subscription: string | null, namespace: string | null, page: string | null }} Place */

/** @param {{ why: string, changeToken: (token?: string) => void }} props */
function SignIn({ why, changeToken }) {
  const onSubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    changeToken(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")).trim());
  };
  // What a header cannot carry is no token.
  const pattern = String.raw`\s*[!-~]+\s*`;
  const input = h("input", {
    type: "password",
    name: "token",
    required: true,
    autofocus: true,
    "aria-label": "Token",
    pattern,
  });
  return card(
    "This broker needs a token",
    [],
    why && h("p", { class: "error", role: "alert" }, why),
    faint("Use a superuser's, or a tenant admin's. It is kept until this tab closes."),
    h("form", { class: "row", onSubmit }, input, h("button", { class: "primary" }, "Sign in")),
  );
}

/** @param {{ place: Place, session: Session }} props */
function ChosenPage({ place, session }) {
  const topic = useMemo(() => place.topic !== null && new Topic(place.topic), []);
  if (topic)
    return place.subscription === null
      ? h(TopicPage, { topic, isSuperuser: session.isSuperuser })
      : h(SubscriptionPage, { topic, name: place.subscription });
  if (place.namespace !== null) return h(NamespacePage, { namespace: new Namespace(place.namespace) });
  return place.page === "cluster" ? h(ClusterPage, null) : h(Overview, session);
}

/** An address can name something that is no topic at all. @param {{ place: Place, session: Session }} props */
function Page(props) {
  const [error] = useErrorBoundary((thrown) => {
    if (!(thrown instanceof Refusal)) reportError(thrown);
  });
  const { topic, subscription, namespace } = props.place;
  useEffect(() => {
    document.title = [subscription, topic, namespace, "Ebbline"].filter(Boolean).join(" · ");
    return closeDialog;
  }, []);
  return error ? h("div", { role: "alert" }, warning(reason(error))) : h(ChosenPage, props);
}

/** A refusal of the token is an answer, not trouble. @returns {Promise<Session | { refusal: string }>} */
async function loadSession() {
  try {
    const session = await get("ebbline/v1/session");
    if (session.isSuperuser || session.tenants.length) return session;
    return { refusal: `The role "${session.role}" is neither a superuser nor an admin of a tenant.` };
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return { refusal: token.get() ? error.message : "" };
    throw error;
  }
}

/** @param {{ changeToken: (token?: string) => void }} props */
function Frame({ changeToken }) {
  const [address, answer, trouble] = [useAddress(), useLive(loadSession, []), useTrouble()];
  const session = answer && "role" in answer ? answer : undefined;
  const [topic, subscription, namespace, page] = ["topic", "subscription", "namespace", "page"].map((key) =>
    address.get(key),
  );
  const place = { topic, subscription, namespace, page };
  const header = h(
    "header",
    null,
    h("a", { class: "brand", href: "#" }, h("img", { src: "console/icon.svg", alt: "" }), "Ebbline"),
    session &&
      h("nav", { class: "row spaced" }, link("#", "Topics"), session.isSuperuser && link("#page=cluster", "Cluster")),
    h("span", { id: "trouble", role: "alert" }, trouble ? reason(trouble) : ""),
    token.get() && session && faint(session.role),
    token.get() && button("Forget token", () => changeToken()),
  );
  const content = session
    ? h(Page, { key: JSON.stringify(place), place, session })
    : answer && "refusal" in answer && h(SignIn, { why: answer.refusal, changeToken });
  return h(Fragment, null, header, h("main", { class: trouble ? "stale" : "" }, content));
}

/** Another token starts everything afresh, so that nothing of the former role stays on the page. */
function App() {
  const [signIns, setSignIns] = useState(0);
  const changeToken = (/** @type {string | undefined} */ value) => {
    if (value) token.set(value);
    else token.forget();
    setSignIns(signIns + 1);
  };
  return h(Frame, { key: signIns, changeToken });
}

/** When the element with the focus goes, as a replayed row does, its card takes over. The keyboard goes on from there.
 * @param {HTMLElement} root */
function keepFocusNear(root) {
  /** @type {{ element?: Element, card?: HTMLElement | null }} */
  let last = {};
  root.addEventListener("focusin", ({ target }) => {
    if (target instanceof Element) last = { element: target, card: target.closest("section") };
  });
  const rescue = () => {
    if (document.activeElement === document.body && last.element?.isConnected === false)
      last.card?.focus({ preventScroll: true });
  };
  new MutationObserver(rescue).observe(root, { childList: true, subtree: true });
}

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
keepFocusNear(root);
render(h(App, null), root);
