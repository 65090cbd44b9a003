//! A connection's identity over time: when its token expires it is renewed, or the connection ends.

use super::ending::Ending;
use super::session::Session;
use crate::model::refusal::Refusal;
use crate::wire::commands;

/// The time that a client has to answer a challenge with a fresh token.
const RENEWAL_MS: u64 = 5000;
/// The challenge on which clients fetch their token again.
const REFRESH: &[u8] = b"PulsarAuthRefresh";

#[derive(Clone, Copy, PartialEq)]
pub enum Renewal {
    Impossible,
    Possible,
    Asked,
}

impl Renewal {
    /// How many milliseconds are left until [`Renewal::check_expiry`] has something to do.
    pub fn time_to_expiry(self, session: &Session) -> Option<u64> {
        let deadline = session.identity.expires?.saturating_add(if self == Renewal::Asked { RENEWAL_MS } else { 0 });
        Some(deadline.saturating_sub(session.node.commons.clock.now().wall.0))
    }

    pub fn check_expiry(&mut self, session: &Session) -> Result<(), Ending> {
        if self.time_to_expiry(session) == Some(0) {
            if std::mem::replace(self, Renewal::Asked) != Renewal::Possible {
                return Err(Ending::Refused(Refusal::unauthenticated("the token has expired")));
            }
            let challenge = commands::AuthData { method: "token".into(), data: REFRESH.into() };
            session.peer.outbox.send(&commands::AuthChallenge { challenge });
        }
        Ok(())
    }

    pub async fn renew(&mut self, session: &mut Session, command: &commands::AuthResponse) -> Result<(), Ending> {
        let wall = session.node.commons.clock.now().wall;
        let identity = session
            .site
            .authenticator
            .identify(Some(&command.response.data), None, wall.0)
            .await
            .map_err(Ending::Refused)?;
        if identity.role != session.identity.role {
            return Err(Ending::Refused(Refusal::unauthenticated("a renewed token must be for the same role")));
        }
        session.identity = identity;
        *self = Renewal::Possible;
        Ok(())
    }
}
