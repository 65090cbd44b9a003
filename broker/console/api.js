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

/** @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, path, body) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, "The broker does not answer. Is it running?");
  });
  const reply = await response.json().catch(() => null);
  if (!response.ok) throw new Refusal(response.status, reply?.reason ?? `HTTP ${response.status}`);
  return reply;
}

/** @param {string} path @param {Record<string, string | number | undefined>} [query] @returns {Promise<any>} */
export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return call("GET", `${path}?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}`);
}

/** A topic's name, and the routes under it. They are relative, so that a proxy can put the console anywhere. */
export class Topic {
  /** @param {string} name */
  constructor(name) {
    const parts = /^([a-z-]+):\/\/([^/]+)\/([^/]+)\/(.+)$/s.exec(name);
    if (!parts) throw new Refusal(404, `${name} is not a topic's full name`);
    const [, domain, tenant, namespace, local] = parts;
    const within = `${segment(tenant)}/${segment(namespace)}`;
    this.name = name;
    this.local = local;
    this.namespace = `${tenant}/${namespace}`;
    this.isPersistent = domain === "persistent";
    this.link = `#${new URLSearchParams({ topic: name })}`;
    this.pulsar = `admin/v2/${domain}/${within}/${encodeURIComponent(local)}`;
    this.own = `ebbline/v1/topics/${within}/${encodeURIComponent(local)}`;
    this.pulsarNamespace = `admin/v2/namespaces/${within}`;
    this.ownNamespace = `ebbline/v1/namespaces/${within}`;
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

  /** Pulsar's routes decode a subscription's name twice.
   * @param {string} name */
  pulsarSubscription(name) {
    return `${this.pulsar}/subscription/${encodeURIComponent(segment(name))}`;
  }

  /** @param {string} name */
  ownSubscription(name) {
    return `${this.own}/subscriptions/${segment(name)}`;
  }
}

/** A browser resolves `.` and `..` in a path however they are written, and so would act on something else.
 * @param {string} name */
export function segment(name) {
  if (name === "." || name === "..") throw new Refusal(400, `A browser cannot name "${name}". Use the command line.`);
  return encodeURIComponent(name);
}
