//! A connection's first exchange: who the client is, and what the broker can do.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::credentials::Renewal;
use super::ending::Ending;
use super::input::Input;
use super::session::Session;
use crate::model::client::Client;
use crate::node::Node;
use crate::node::site::{Site, Visitor};
use crate::shard::{Peer, error};
use crate::wire::frame::{self, Command, Malformed};
use crate::wire::{PROTOCOL_VERSION, commands};

pub const CONNECT_BYTES_MAX: usize = 64 << 10;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const CLIENT_VERSION_CHARS_MAX: usize = 200;

async fn read_connect(input: &mut Input<impl AsyncRead + Unpin>) -> Result<commands::Connect, Ending> {
    loop {
        match input.next_frame()? {
            Some(frame) if frame.number == commands::Connect::NUMBER => return Ok(frame.command()?),
            Some(frame) => return Err(Malformed(format!("command {} came before CONNECT", frame.number)).into()),
            None => input.fill().await?,
        }
    }
}

/// A client that is let in has its answer in its outbox. Any other has been told why, if it can be.
pub async fn greet(
    node: Arc<Node>,
    site: Arc<Site>,
    visitor: &Visitor,
    input: &mut Input<impl AsyncRead + Unpin>,
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<(Session, Renewal), Ending> {
    let connect = timeout(HANDSHAKE_TIME, read_connect(input)).await.map_err(|_| Ending::Closed)??;
    // Until then, its permissions and policies may be those of an outdated etcd.
    timeout(HANDSHAKE_TIME, node.metadata.until_checked()).await.map_err(|_| Ending::Closed)?;
    let token = connect.auth_data.as_deref().filter(|_| connect.auth_method() == "token");
    let (authenticator, wall) = (&site.authenticator, node.commons.clock.now().wall);
    let identified = match authenticator.check_not_proxied(!connect.original_principal().is_empty()) {
        Ok(()) => Box::pin(authenticator.identify(token, visitor.certified.as_deref(), wall.0)).await,
        Err(refusal) => Err(refusal),
    };
    let identity = match identified {
        Ok(identity) => identity,
        Err(refusal) => {
            let farewell = async {
                writer.write_all(&frame::encode(&error(&refusal, commands::NO_REQUEST))).await?;
                writer.shutdown().await
            };
            _ = timeout(HANDSHAKE_TIME, farewell).await;
            return Err(Ending::Refused(refusal));
        }
    };

    let message_bytes_max = node.settings().message_bytes_max;
    input.set_message_bytes_max(message_bytes_max);
    let version = connect.client_version.chars().take(CLIENT_VERSION_CHARS_MAX).collect();
    let peer = Arc::new(Peer::new(Client::new(visitor.address.clone(), version), &node.commons.memory));
    peer.outbox.send(&commands::Connected {
        server_version: concat!("Ebbline ", env!("CARGO_PKG_VERSION")).into(),
        protocol_version: connect.protocol_version().min(PROTOCOL_VERSION),
        max_message_size: message_bytes_max as i32,
        features: Some(commands::Features {
            auth_refresh: None,
            topic_watchers: Some(true),
            metadata_without_creation: Some(true),
        }),
    });
    let can_renew = connect.features.as_ref().is_some_and(|features| features.auth_refresh());
    let session = Session { node, site, peer, identity, local_address: visitor.local_address.clone() };
    Ok((session, if can_renew { Renewal::Possible } else { Renewal::Impossible }))
}
