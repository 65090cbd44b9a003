//! Who may call what. Unless a route is opened to more here, only admins may. The few handlers that
//! take no `Call` have no data to give, and are open to every authenticated role.

use axum::http::{HeaderMap, Method, header};

use super::routes::{App, SESSION, TOPIC_LIST};

use crate::model::name::{Namespace, TopicName};
use crate::model::records::Action;
use crate::model::refusal::{Refusal, Result};
use crate::node::ANY_ACTION;
use crate::node::auth::Identity;

pub async fn identify(app: &App, headers: &HeaderMap, certified: Option<&str>) -> Result<Identity> {
    app.site.authenticator.check_not_proxied(headers.contains_key("x-original-principal"))?;
    let token = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    app.site.authenticator.identify(token, certified, app.node.commons.clock.now().wall.0).await
}

/// By these every role finds the transaction coordinators.
pub fn is_a_lookup(method: &Method, route: &str) -> bool {
    method == Method::GET && (route.starts_with("/lookup/") || route.ends_with("{topic}/partitions"))
}

/// What a request's path names.
pub struct Names<'a> {
    pub tenant: &'a str,
    pub namespace: &'a str,
    pub topic: Option<TopicName>,
    pub subscription: Option<String>,
}

/// `route` is the pattern that matched, so no name that a user chose is in it.
pub fn authorize(app: &App, who: &Identity, method: &Method, route: &str, names: &Names) -> Result<()> {
    let (permissions, Names { tenant, namespace, .. }) = (&app.node.permissions, names);
    // These two show each role only what is its own.
    if [SESSION, TOPIC_LIST].contains(&route) {
        return Ok(());
    }
    // An import is subject to no rate, quota or cap.
    if namespace.is_empty() || route.contains("/import") {
        let is_own_tenant = namespace.is_empty() && method == Method::GET && permissions.is_admin(who, tenant);
        let is_scrape = route.starts_with("/metrics") && app.site.authenticator.metrics_roles.contains(&who.role);
        let refusal = || Refusal::forbidden(format!("the role {:?} is not a superuser", who.role));
        return if who.is_superuser || is_own_tenant || is_scrape { Ok(()) } else { Err(refusal()) };
    }
    let namespace = Namespace::new(tenant, namespace)?;
    for actions in needs(method, route) {
        match &names.topic {
            Some(topic) => permissions.authorize_topic(who, topic, actions)?,
            None => permissions.authorize(who, &namespace, actions)?,
        }
    }
    if names.subscription.is_some() || route.contains("/all_subscription/") || route.ends_with("/clearBacklog") {
        permissions.authorize_subscription(who, &namespace, names.subscription.as_deref())?;
    }
    Ok(())
}

/// The grants that open a route within a namespace, as in Pulsar. The role needs one action of each list.
fn needs(method: &Method, route: &str) -> &'static [&'static [Action]] {
    const ADMIN: &[&[Action]] = &[&[]];
    const EITHER: &[&[Action]] = &[ANY_ACTION];
    const CONSUME: &[&[Action]] = &[&[Action::Consume]];
    const PRODUCE: &[&[Action]] = &[&[Action::Produce]];

    let rest = route.split_once("{topic}").or_else(|| route.split_once("{namespace}")).map_or("", |(_, rest)| rest);
    let (first, reads) = (rest.split('/').nth(1).unwrap_or_default(), method == Method::GET);
    if route.starts_with("/ebbline/") {
        return match rest.split_once("/dead-letters") {
            Some((_, "/replay")) => &[&[Action::Consume], &[Action::Produce]],
            Some(_) => CONSUME,
            None => ADMIN,
        };
    }
    if route.starts_with("/admin/v3/transactions/") {
        return if route.contains("/transactionBufferStats/") { EITHER } else { ADMIN };
    }
    if route.starts_with("/admin/v2/schemas/") {
        return match first {
            _ if reads => EITHER,
            "version" => EITHER,
            "schema" if method == Method::POST => PRODUCE,
            _ => ADMIN,
        };
    }
    if route.starts_with("/admin/v2/namespaces/") {
        return match first {
            "topics" => EITHER,
            "clearBacklog" | "unsubscribe" => CONSUME,
            _ => ADMIN,
        };
    }
    match first {
        "subscription" | "subscriptions" | "all_subscription" => CONSUME,
        "ledger" | "examinemessage" | "messageid" | "lastMessageId" | "backlogSize" => CONSUME,
        // The first of these is a lookup, or the list of topics.
        "" | "bundle" | "partitioned" | "partitions" | "properties" if reads => EITHER,
        "stats" | "internalStats" | "internal-info" | "partitioned-stats" | "partitioned-internalStats" => EITHER,
        _ => ADMIN,
    }
}

/// A browser says which page is asking. A page can also point its own name at the loopback
/// address, so there a browser must have asked for that address by a name that no page can own.
pub fn check_origin(app: &App, headers: &HeaderMap) -> Result<()> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").unwrap_or_default();
    let is_foreign = text("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, page)| page != host));
    let is_browser = text("origin").is_some() || text("user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
    let name = host_name(headers);
    let is_address = name.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
    let is_own_name = name == "localhost" || is_address || app.site.host.as_deref() == Some(&name);
    let is_embedded = text("sec-fetch-site") == Some("cross-site") && text("sec-fetch-dest") != Some("document");
    if is_foreign || is_embedded || (app.site.is_loopback && is_browser && !is_own_name) {
        return Err(Refusal::forbidden("requests from a web page on another origin are refused"));
    }
    Ok(())
}

/// The host that the client asked for, without its port.
pub fn host_name(headers: &HeaderMap) -> String {
    let authority =
        headers.get(header::HOST).and_then(|host| axum::http::uri::Authority::try_from(host.as_bytes()).ok());
    authority.map_or("localhost".into(), |authority| authority.host().into())
}
