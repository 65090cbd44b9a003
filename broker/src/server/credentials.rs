//! A connection's identity over time: when its token expires it is renewed, or the connection ends.

use super::connection::{Connection, Ending};
use crate::broker::Action;
use crate::name::TopicName;
use crate::refusal::{Refusal, Result};
use crate::wire::commands;

/// The time that a client has to answer a challenge with a fresh token.
const RENEWAL_MS: u64 = 5000;
/// The challenge on which clients fetch their token again.
const REFRESH: &[u8] = b"PulsarAuthRefresh";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Renewal {
    Impossible,
    Possible,
    Asked,
}

impl Connection {
    /// The topic, if this client may do one of `actions` with it.
    pub(super) fn permitted_topic(&self, text: &str, actions: &[Action]) -> Result<TopicName> {
        let name: TopicName = text.parse()?;
        if name.local.starts_with("transaction_coordinator_assign") && name.namespace.to_string() == "pulsar/system" {
            return Err(Refusal::unsupported("transactions are not supported by Ebbline"));
        }
        self.broker.authorize(&self.identity, &name.namespace, actions).map(|()| name)
    }

    /// How many milliseconds are left until [`Connection::check_expiry`] has something to do.
    pub(super) fn time_to_expiry(&self) -> Option<u64> {
        let deadline =
            self.identity.expires?.saturating_add(if self.renewal == Renewal::Asked { RENEWAL_MS } else { 0 });
        Some(deadline.saturating_sub(self.broker.services.clock.now().wall))
    }

    pub(super) fn check_expiry(&mut self) -> Result<(), Ending> {
        if self.time_to_expiry() == Some(0) {
            if std::mem::replace(&mut self.renewal, Renewal::Asked) != Renewal::Possible {
                return Err(Ending::Refused(Refusal::unauthenticated("the token has expired")));
            }
            self.peer.outbox.send(&commands::AuthChallenge {
                challenge: commands::AuthData { method: "token".into(), data: REFRESH.into() },
            });
        }
        Ok(())
    }

    pub(super) fn renew(&mut self, command: &commands::AuthResponse) -> Result<(), Ending> {
        let wall = self.broker.services.clock.now().wall;
        let identity =
            self.site.authenticator.identify(Some(&command.response.data), None, wall).map_err(Ending::Refused)?;
        if identity.role != self.identity.role {
            return Err(Ending::Refused(Refusal::unauthenticated("a renewed token must be for the same role")));
        }
        (self.identity, self.renewal) = (identity, Renewal::Possible);
        Ok(())
    }
}
