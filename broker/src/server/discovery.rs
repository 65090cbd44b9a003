//! What clients ask before they produce or consume: partitions, lookups, topic lists and schemas.

use super::connection::Connection;
use super::watching::list_hash;
use crate::broker::{ANY_ACTION, Action, version_bytes};
use crate::name::{Namespace, TopicName};
use crate::refusal::{Refusal, Result};
use crate::wire::commands;

const LOOKUP_CONNECT: i32 = 1;
const LOOKUP_FAILED: i32 = 2;

/// The two error fields of a reply.
fn error_fields<T>(outcome: &Result<T>) -> (Option<i32>, Option<String>) {
    outcome.as_ref().err().map(|refusal| (refusal.code as i32, refusal.reason.clone())).unzip()
}

impl Connection {
    pub(super) fn partitions(&mut self, command: &commands::Partitions) {
        let count = self
            .permitted_topic(&command.topic, ANY_ACTION)
            .and_then(|name| self.broker.partition_count(&name, command.may_create.unwrap_or(true)));
        let (error, message) = error_fields(&count);
        self.reply_from_catalogue(&commands::PartitionsResponse {
            request_id: command.request_id,
            failed: count.is_err(),
            partitions: count.ok(),
            error,
            message,
        });
    }

    /// Without an advertised address, clients are told to stay with the one that they have. That
    /// works through any port mapping.
    pub(super) fn lookup(&self, command: &commands::Lookup) {
        let reached = self.local_address.rsplit_once(':').map_or("localhost", |(host, _)| host);
        let (site, name) = (&self.site, command.listener.as_deref().filter(|name| !name.is_empty()));
        let found = self.permitted_topic(&command.topic, ANY_ACTION).and_then(|topic| {
            self.broker.namespace(&topic.namespace)?;
            site.listener(name, site.host.as_deref().unwrap_or(reached))
        });
        let ((error, message), listener) = (error_fields(&found), found.clone().unwrap_or_default());
        self.peer.outbox.send(&commands::LookupResponse {
            url: listener.url,
            tls_url: listener.tls_url,
            response: if found.is_ok() { LOOKUP_CONNECT } else { LOOKUP_FAILED },
            request_id: command.request_id,
            authoritative: true,
            through_service_url: site.host.is_none() && name.is_none(),
            error,
            message,
        });
    }

    pub(super) fn topics_of_namespace(&self, command: &commands::GetTopics) {
        let wanted = |name: &&TopicName| {
            [name.persistent, !name.persistent].get(command.mode() as usize).copied().unwrap_or(true)
        };
        let listed = command.namespace.parse::<Namespace>().and_then(|namespace| {
            self.broker.authorize(&self.identity, &namespace, ANY_ACTION)?;
            let names: Vec<_> =
                self.broker.topics_in(&namespace).iter().map(|handle| &handle.name).filter(wanted).cloned().collect();
            let (topics, hash) = (names.iter().map(TopicName::to_string).collect(), list_hash(&names));
            self.peer.outbox.send(&commands::GetTopicsResponse { request_id: command.request_id, topics, hash });
            Ok(())
        });
        self.answer(command.request_id, listed);
    }

    pub(super) fn get_schema(&mut self, command: &commands::GetSchema) {
        let found = self.permitted_topic(&command.topic, ANY_ACTION).and_then(|name| {
            let version = command.version.as_deref().filter(|version| !version.is_empty());
            let version = version
                .map(|bytes| bytes.try_into().map(u64::from_be_bytes))
                .transpose()
                .map_err(|_| Refusal::invalid("a schema version has 8 bytes"))?;
            self.broker
                .schema(&name, version)
                .map(|(version, schema)| (version_bytes(version), schema.into_wire(&name)))
        });
        let ((error, message), (version, schema)) = (error_fields(&found), found.ok().unzip());
        self.reply_from_catalogue(&commands::GetSchemaResponse {
            request_id: command.request_id,
            error,
            message,
            schema,
            version,
        });
    }

    pub(super) fn get_or_create_schema(&mut self, command: &commands::GetOrCreateSchema) {
        let version = self.permitted_topic(&command.topic, &[Action::Produce]).and_then(|name| {
            self.broker.topic_or_partitions(&name)?;
            self.broker.producer_schema(&name, Some(&command.schema))
        });
        let (error, message) = error_fields(&version);
        self.reply_from_catalogue(&commands::GetOrCreateSchemaResponse {
            request_id: command.request_id,
            error,
            message,
            version: version.ok().filter(|version| !version.is_empty()),
        });
    }
}
