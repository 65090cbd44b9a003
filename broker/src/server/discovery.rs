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
    pub(super) fn partitions(&self, command: &commands::Partitions) {
        let count = self
            .permitted_topic(&command.topic, ANY_ACTION)
            .and_then(|name| self.broker.partition_count(&name, command.may_create.unwrap_or(true)));
        let (error, message) = error_fields(&count);
        self.peer.outbox.send(&commands::PartitionsResponse {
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
        let found =
            self.permitted_topic(&command.topic, ANY_ACTION).and_then(|name| self.broker.namespace(&name.namespace));
        let ((error, message), site) = (error_fields(&found), &self.site);
        let url = |scheme: &str, port: u16| {
            let reached = self.local_address.rsplit_once(':').map_or("localhost", |(host, _)| host);
            let host = site.host.as_deref().unwrap_or(reached);
            found.is_ok().then(|| format!("{scheme}://{host}:{port}"))
        };
        self.peer.outbox.send(&commands::LookupResponse {
            url: url("pulsar", site.port),
            tls_url: site.tls_ports.and_then(|(port, _)| url("pulsar+ssl", port)),
            response: if found.is_ok() { LOOKUP_CONNECT } else { LOOKUP_FAILED },
            request_id: command.request_id,
            authoritative: true,
            through_service_url: site.host.is_none(),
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

    pub(super) fn get_schema(&self, command: &commands::GetSchema) {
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
        self.peer.outbox.send(&commands::GetSchemaResponse {
            request_id: command.request_id,
            error,
            message,
            schema,
            version,
        });
    }

    pub(super) fn get_or_create_schema(&self, command: &commands::GetOrCreateSchema) {
        let (broker, peer, request_id) = (self.broker.clone(), self.peer.clone(), command.request_id);
        let version = self.permitted_topic(&command.topic, &[Action::Produce]).and_then(|name| {
            broker.topic_or_partitions(&name).and_then(|_| broker.producer_schema(&name, Some(&command.schema)))
        });
        // The client will put the version on messages, so it must not be lost and given out again.
        tokio::spawn(async move {
            let version = broker.sync().await.and(version);
            let (error, message) = error_fields(&version);
            peer.outbox.send(&commands::GetOrCreateSchemaResponse {
                request_id,
                error,
                message,
                version: version.ok().filter(|version| !version.is_empty()),
            });
        });
    }
}
