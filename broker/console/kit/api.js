// Requests to the broker, and the paths of its routes.

const TOKEN_KEY = "ebbline-token";

export class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** The token lasts as long as the tab. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** @param {string} method @param {string} path @param {unknown} [body] @param {AbortSignal} [signal]
 * @returns {Promise<any>} */
export async function call(method, path, body, signal) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  const unreachable = () => {
    throw new Refusal(0, "The broker does not answer. Is it running?");
  };
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch(unreachable);
  const text = await response.text().catch(unreachable);
  const reply = response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : null;
  if (!response.ok) throw new Refusal(response.status, reply?.reason ?? `HTTP ${response.status}`);
  return reply;
}

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** What is not set is left out. @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return `${path}?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}`;
}

/** @param {string} path @param {Query} [query] @returns {Promise<any>} */
export const get = (path, query = {}) => call("GET", withQuery(path, query));

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** A namespace's name, and the routes under it. They are relative, so that a proxy can put the console anywhere. */
export class Namespace {
  /** @param {string} name */
  constructor(name) {
    const parts = name.split("/");
    if (parts.length !== 2) throw new Refusal(404, `${name} is not a namespace's name`);
    this.name = name;
    this.path = parts.map(segment).join("/");
    this.link = Namespace.linkTo(name);
    this.pulsar = `admin/v2/namespaces/${this.path}`;
    this.own = `ebbline/v1/namespaces/${this.path}`;
  }

  /** @param {string} name */
  static linkTo(name) {
    return `#${new URLSearchParams({ namespace: name })}`;
  }
}

/** The same for a topic. */
export class Topic {
  /** @param {string} name */
  constructor(name) {
    const parts = /^(persistent|non-persistent):\/\/([^/]+\/[^/]+)\/(.+)$/s.exec(name);
    if (!parts) throw new Refusal(404, `${name} is not a topic's full name`);
    const [, domain, namespace, local] = parts;
    this.name = name;
    this.local = local;
    this.namespace = new Namespace(namespace);
    this.isPersistent = domain === "persistent";
    this.link = Topic.linkTo(name);
    this.pulsar = `admin/v2/${domain}/${this.namespace.path}/${segment(local)}`;
    this.own = `ebbline/v1/topics/${this.namespace.path}/${segment(local)}`;
  }

  /** It works for any name, even one that no route can be asked about. @param {string} name */
  static linkTo(name) {
    return `#${new URLSearchParams({ topic: name })}`;
  }

  /** The partitioned topic of a partition; any other topic is its own parent. @returns {Topic} */
  get parent() {
    const [suffix, index] = /(?<=.)-partition-(0|[1-9]\d*)$/s.exec(this.local) ?? [];
    return suffix && Number(index) < 2 ** 31 ? new Topic(this.name.slice(0, -suffix.length)) : this;
  }

  /** @param {string} name */
  subscriptionLink(name) {
    return `${this.link}&${new URLSearchParams({ subscription: name })}`;
  }

  /** @param {string} name */
  pulsarSubscription(name) {
    return `${this.pulsar}/subscription/${pulsarSegment(name)}`;
  }

  /** @param {string} name */
  ownSubscription(name) {
    return `${this.own}/subscriptions/${segment(name)}`;
  }
}

/** Pulsar's routes decode a subscription's name twice. @param {string} name */
export const pulsarSegment = (name) => encodeURIComponent(segment(name));

/** A browser resolves `.` and `..` in a path however they are written, and so would act on something else.
 * @param {string} name */
export function segment(name) {
  if (name === "." || name === "..") throw new Refusal(400, `A browser cannot name "${name}". Use the command line.`);
  return encodeURIComponent(name);
}
