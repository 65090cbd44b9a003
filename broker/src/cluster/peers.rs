//! Requests from one node to another. They name no user: the node that a user has asked checks the rights.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::records::Member;
use crate::model::ids::{Revision, ShardId};
use crate::model::refusal::{Refusal, Result};

pub const PEER_ROUTE: &str = "/ebbline/v1/peer";
pub const TOKEN_HEADER: &str = "x-ebbline-node-token";
/// A transfer with the largest message.
pub const REQUEST_BYTES_MAX: usize = 32 << 20;

/// What a request does, which decides how it ends and whether it may be repeated.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    /// It is answered once what it has seen is durable.
    DurableRead,
    /// It is answered once it is durable, and is not repeated if it may have arrived.
    Change,
}

pub trait Request: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Nodes of different releases know it by this.
    const NAME: &str;
    const KIND: Kind;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub name: String,
    /// `None` for a request to the node itself.
    pub shard: Option<ShardId>,
    /// The receiver first catches up with this.
    pub revision: Revision,
    pub request: Bytes,
}

/// `None` if the node does not have the shard, and has changed nothing.
pub type Answer<T> = Option<Result<T>>;

pub struct Unanswered {
    pub may_have_arrived: bool,
    pub reason: String,
}

/// In MessagePack, with the names of the fields, so that a release can add some.
pub fn encode(value: &impl Serialize) -> Bytes {
    rmp_serde::to_vec_named(value).expect("requests and replies are plain data").into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes)
        .map_err(|error| Refusal::unsupported(format!("one node cannot read another's message: {error}")))
}

pub trait Transport: Send + Sync {
    /// Dropping the future breaks the request off.
    fn send(&self, to: &Member, envelope: Bytes) -> BoxFuture<'static, Result<Bytes, Unanswered>>;
}

pub struct Peers(pub Arc<dyn Transport>);

impl Peers {
    pub async fn ask<R: Request>(
        &self,
        to: &Member,
        shard: Option<ShardId>,
        revision: Revision,
        request: &R,
    ) -> Result<Answer<R::Reply>, Unanswered> {
        let envelope = Envelope { name: R::NAME.into(), shard, revision, request: encode(request) };
        let answer = self.0.send(to, encode(&envelope)).await?;
        Ok(decode(&answer).unwrap_or_else(|refusal| Some(Err(refusal))))
    }
}
