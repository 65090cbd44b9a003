//! What clients ask before they produce or consume: partitions, lookups, topic lists and schemas.

use super::session::{Session, error_fields};
use crate::model::name::{Namespace, TopicName};
use crate::model::records::Action;
use crate::model::refusal::{Refusal, Result};
use crate::model::transaction::names_coordinators;
use crate::node::{ANY_ACTION, ListHash, version_bytes};
use crate::wire::commands::{self, LOOKUP_CONNECT, LOOKUP_FAILED};

/// Any other mode of listing topics asks for all.
const ONLY_PERSISTENT: i32 = 0;
const ONLY_NON_PERSISTENT: i32 = 1;

pub async fn partitions(session: &Session, command: &commands::Partitions) -> commands::PartitionsResponse {
    let count = match findable(session, &command.topic) {
        Ok(name) => session.node.partition_count(&name, command.may_create.unwrap_or(true)).await,
        Err(refusal) => Err(refusal),
    };
    let (error, message) = error_fields(&count);
    commands::PartitionsResponse {
        request_id: command.request_id,
        failed: count.is_err(),
        partitions: count.ok(),
        error,
        message,
    }
}

/// The coordinators are there for every role.
fn findable(session: &Session, text: &str) -> Result<TopicName> {
    match text.parse() {
        Ok(name) if names_coordinators(&name) => Ok(name),
        _ => session.permitted_topic(text, ANY_ACTION),
    }
}

/// A single broker without an advertised address tells clients to stay with the one that they have. That
/// works through any port mapping.
pub async fn lookup(session: Session, command: commands::Lookup) {
    let reached = session.local_address.rsplit_once(':').map_or("localhost", |(host, _)| host);
    let (site, name) = (&session.site, command.listener.as_deref().filter(|name| !name.is_empty()));
    let find = async {
        let owner = session.node.look_up(&findable(&session, &command.topic)?).await?;
        owner.unwrap_or_else(|| site.addresses(reached)).listener(name).cloned()
    };
    let found = find.await;
    let ((error, message), listener) = (error_fields(&found), found.clone().unwrap_or_default());
    session.peer.outbox.send(&commands::LookupResponse {
        url: listener.url,
        tls_url: listener.tls_url,
        response: if found.is_ok() { LOOKUP_CONNECT } else { LOOKUP_FAILED },
        request_id: command.request_id,
        authoritative: true,
        through_service_url: session.node.cluster.is_none() && site.host.is_none() && name.is_none(),
        error,
        message,
    });
}

pub fn list_topics(session: &Session, command: &commands::GetTopics) -> Result<()> {
    let namespace: Namespace = command.namespace.parse()?;
    session.authorize(&namespace, ANY_ACTION)?;
    let is_wanted = |name: &&TopicName| match command.mode() {
        ONLY_PERSISTENT => name.persistent,
        ONLY_NON_PERSISTENT => !name.persistent,
        _ => true,
    };
    let all = session.node.directory.topics_in(&namespace);
    let names = || all.iter().map(|topic| &topic.name).filter(is_wanted);
    let (topics, hash) = (names().map(TopicName::to_string).collect(), ListHash::of(names()).to_string());
    session.peer.outbox.send(&commands::GetTopicsResponse { request_id: command.request_id, topics, hash });
    Ok(())
}

pub fn get_schema(session: &Session, command: &commands::GetSchema) -> commands::GetSchemaResponse {
    let found = session.permitted_topic(&command.topic, ANY_ACTION).and_then(|name| {
        let version = match command.version.as_deref().unwrap_or_default() {
            [] => None,
            bytes => Some(u64::from_be_bytes(
                bytes.try_into().map_err(|_| Refusal::invalid("a schema version has 8 bytes"))?,
            )),
        };
        let (version, schema) = session.node.schemas.get(&name, version)?;
        Ok((version_bytes(version), schema.into_wire(&name)))
    });
    let ((error, message), (version, schema)) = (error_fields(&found), found.ok().unzip());
    commands::GetSchemaResponse { request_id: command.request_id, error, message, schema, version }
}

pub async fn get_or_create_schema(
    session: &Session,
    command: &commands::GetOrCreateSchema,
) -> commands::GetOrCreateSchemaResponse {
    let register = async {
        let name = session.permitted_topic(&command.topic, &[Action::Produce])?;
        session.node.directory.topic_or_partitions(&name)?;
        session.node.schemas.admit_producer(&name, Some(&command.schema)).await
    };
    let version = register.await;
    let (error, message) = error_fields(&version);
    let version = version.ok().filter(|version| !version.is_empty());
    commands::GetOrCreateSchemaResponse { request_id: command.request_id, error, message, version }
}
