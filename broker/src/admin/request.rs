//! Everything that a handler reads of a request, and the replies that it can give.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, MatchedPath, Path, Query, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::routes::App;
use super::{access, names};
use crate::model::listener::Addresses;
use crate::model::name::{Namespace, TopicName, check_subscription};
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result, is_not_found};
use crate::model::transaction::names_coordinators;
use crate::node::auth::Identity;
use crate::node::site::Site;
use crate::node::{Node, PlacedTopic, Scope, TopicRequest};

const PAGE_DEFAULT: usize = 100;
const PAGE_MAX: usize = 10_000;

pub type Reply = Result<Response>;

pub fn json(value: impl Serialize) -> Reply {
    Ok(Json(value).into_response())
}

pub fn done<T>(_: T) -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub struct Call {
    pub node: Arc<Node>,
    pub site: Arc<Site>,
    pub identity: Identity,
    /// The name that the client has asked for.
    host: String,
    path: HashMap<String, String>,
    query: HashMap<String, String>,
    body: Bytes,
}

impl FromRequest<App> for Call {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &App) -> Result<Call> {
        let (mut parts, body) = request.into_parts();
        let mut path: HashMap<String, String> = Path::from_request_parts(&mut parts, app)
            .await
            .map_err(|rejection| Refusal::invalid(rejection.body_text()))?
            .0;
        // Handlers take a name that is absent to mean all, or the level above.
        if let Some((name, _)) = path.iter().find(|(_, value)| value.is_empty()) {
            return Err(Refusal::invalid(format!("the {name} in the path is empty")));
        }
        if path.get("domain").is_some_and(|domain| domain != "persistent" && domain != "non-persistent") {
            return Err(super::routes::unsupported(&parts.method, &parts.uri));
        }
        let query = Query::try_from_uri(&parts.uri).map_err(|rejection| Refusal::invalid(rejection.body_text()))?.0;
        let host = access::host_name(&parts.headers);
        let (identity, method) = (parts.extensions.remove::<Identity>().unwrap_or_default(), parts.method.clone());
        let route = parts.extensions.get::<MatchedPath>().map_or(String::new(), |route| route.as_str().into());
        let agent = parts.headers.get("user-agent").map_or(&[][..], |agent| agent.as_bytes());
        let is_pulsars_client = agent.starts_with(b"Pulsar-") || agent.starts_with(b"pulsar-admin-go");
        names::decode(&app.node, &mut path, &route, parts.uri.path(), !is_pulsars_client).await;
        let mut call =
            Call { node: app.node.clone(), site: app.site.clone(), identity, host, path, query, body: Bytes::new() };
        if !(access::is_a_lookup(&method, &route) && call.topic_name().is_ok_and(|name| names_coordinators(&name))) {
            let names = access::Names {
                tenant: call.text("tenant"),
                namespace: call.text("namespace"),
                topic: call.topic_name().ok(),
                subscription: call.named("subscription"),
            };
            access::authorize(app, &call.identity, &method, &route, &names)?;
        }
        // Last, so that a role that may not ask cannot make the broker keep a body.
        let body = Bytes::from_request(Request::from_parts(parts, body), app).await;
        call.body = body.map_err(|rejection| Refusal {
            status: rejection.status().as_u16(),
            ..Refusal::invalid(rejection.body_text())
        })?;
        Ok(call)
    }
}

fn parse<T: FromStr>(name: &str, text: &str) -> Result<T> {
    text.parse().map_err(|_| Refusal::invalid(format!("{text:?} is not a valid {name}")))
}

impl Call {
    pub fn text(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    /// `None` if the route has no such part.
    pub fn named(&self, name: &str) -> Option<String> {
        self.path.get(name).filter(|text| !text.is_empty()).cloned()
    }

    pub fn cluster_name(&self) -> &str {
        &self.node.settings().cluster_name
    }

    pub fn own_addresses(&self) -> Addresses {
        self.site.addresses(&self.host)
    }

    pub fn part<T: FromStr>(&self, name: &str) -> Result<T> {
        parse(name, self.text(name))
    }

    pub fn query<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.query.get(name).map(|text| parse(name, text)).transpose()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn page_size(&self) -> Result<usize> {
        Ok(self.query("limit")?.unwrap_or(PAGE_DEFAULT).min(PAGE_MAX))
    }

    /// The page that follows the item whose name is `?after`, and the index at which it starts. With `?offset` it starts
    /// there instead, or is the last page if the list has become too short for that.
    pub fn page<'a, T>(&self, items: &'a [T], name: impl Fn(&T) -> &String) -> Result<(usize, &'a [T])> {
        let size = self.page_size()?;
        let end_of = |after| items.iter().position(|item| name(item) == after).map_or(items.len(), |index| index + 1);
        let start = match self.query::<usize>("offset")? {
            Some(offset) if offset < items.len() => offset,
            Some(_) => items.len().saturating_sub(1) / size.max(1) * size,
            None => self.query.get("after").map_or(0, end_of),
        };
        Ok((start, &items[start..items.len().min(start + size)]))
    }

    pub fn bytes(&self) -> Bytes {
        self.body.clone()
    }

    /// `None` for an empty body or `null`.
    pub fn optional_body<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        if self.body.trim_ascii().is_empty() {
            return Ok(None);
        }
        decode_leniently(decode(&mut serde_json::Deserializer::from_slice(&self.body))?)
    }

    pub fn body<T: DeserializeOwned>(&self) -> Result<T> {
        self.optional_body()?.ok_or_else(|| Refusal::invalid("the request needs a JSON body"))
    }

    pub fn namespace_name(&self) -> Result<Namespace> {
        Namespace::new(self.text("tenant"), self.text("namespace"))
    }

    /// The namespace in the path, which must exist.
    pub fn namespace(&self) -> Result<Namespace> {
        let namespace = self.namespace_name()?;
        self.node.metadata.tenant(&namespace.tenant)?;
        self.node
            .metadata
            .namespace(&namespace)
            .map(|_| namespace)
            .map_err(|_| Refusal::not_found("Namespace does not exist"))
    }

    pub fn is_persistent(&self) -> bool {
        self.text("domain") != "non-persistent"
    }

    pub fn topic_name(&self) -> Result<TopicName> {
        TopicName::new(self.namespace_name()?, self.is_persistent(), self.text("topic"))
    }

    pub fn subscription(&self) -> Result<&str> {
        check_subscription(self.text("subscription")).map(|()| self.text("subscription"))
    }

    /// Whose dead letters are meant: those of this subscription of the topic in the path.
    pub fn letter_origin(&self, subscription: &str) -> Result<Origin> {
        let name = self.topic_name()?;
        let origin = Origin::new(&name, subscription);
        if origin.topic != name && self.node.metadata.partitioned(&origin.topic).is_some() {
            return Err(Refusal::invalid(format!("all partitions share their dead letters, so name {}", origin.topic)));
        }
        Ok(origin)
    }

    /// The most specific level that the path names.
    pub fn scope(&self) -> Result<Scope> {
        Ok(match (self.text("topic"), self.text("subscription")) {
            ("", _) => Scope::Namespace(self.namespace()?),
            (_, "") => Scope::Topic(self.topic_name()?),
            _ => Scope::Subscription(self.topic_name()?, self.subscription()?.into()),
        })
    }

    /// Pulsar's routes need the topic to exist. Ebbline's own may come first.
    pub fn existing_scope(&self) -> Result<Scope> {
        if !self.text("domain").is_empty() {
            self.topics()?;
        }
        self.namespace().and(self.scope())
    }

    /// The one topic in the path.
    pub fn topic(&self) -> Result<Arc<PlacedTopic>> {
        self.node.directory.find(&self.topic_name()?)
    }

    /// The topic in the path, or its partitions.
    pub fn topics(&self) -> Result<Vec<Arc<PlacedTopic>>> {
        self.node.directory.topic_or_partitions(&self.topic_name()?)
    }

    /// Asks the one topic in the path.
    pub async fn ask<R: TopicRequest>(&self, request: R) -> Result<R::Reply> {
        self.node.router.ask(&*self.topic()?, request).await
    }

    /// Asks the topic or each partition. A subscription or a message need not be on every
    /// partition, so one that is not found fails the call only if it is found nowhere.
    pub async fn ask_each<R: TopicRequest>(&self, request: R) -> Result<Vec<R::Reply>> {
        let mut outcomes = self.node.router.ask_each(&self.topics()?, request).await;
        if !outcomes.iter().all(is_not_found) {
            outcomes.retain(|outcome| !is_not_found(outcome));
        }
        outcomes.into_iter().collect()
    }

    /// The reply of the topic, or of each partition that has not been deleted meanwhile.
    pub async fn gather<R: TopicRequest>(&self, request: R) -> Result<Vec<(Arc<PlacedTopic>, R::Reply)>> {
        self.node.router.gather(&self.topics()?, request).await
    }
}

/// Decodes JSON so that an error names the field.
pub fn decode<'de, T: serde::Deserialize<'de>>(json: impl serde::Deserializer<'de>) -> Result<T> {
    serde_path_to_error::deserialize(json).map_err(|error| Refusal::invalid(format!("invalid request: {error}")))
}

/// Pulsar takes `"10"` where it wants 10 and `"true"` for true, and scripts rely on that.
pub fn decode_leniently<T: DeserializeOwned>(mut json: Value) -> Result<T> {
    decode(&json).or_else(|refusal| {
        unquote(&mut json);
        decode(&json).map_err(|_| refusal)
    })
}

fn unquote(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(unquote),
        Value::String(text) => {
            if let Ok(plain) = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<bool>().map(Value::from)) {
                *value = plain;
            }
        }
        _ => {}
    }
}
