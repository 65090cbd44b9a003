//! The bytes of a topic's journal of transactions. A record is any number of items.

use bytes::{Buf, BufMut};
use cursor::{AckSet, DecodeError, Position, PositionSet};

use super::claims::Claim;
use crate::model::ids::SubscriptionId;
use crate::model::transaction::TransactionId;

const SENT: u8 = 1;
const CLAIMED: u8 = 2;
const ENDED: u8 = 3;

pub enum Item {
    Sent(PositionSet),
    Claimed(SubscriptionId, Claim),
    Ended,
}

fn put_head(out: &mut Vec<u8>, kind: u8, id: TransactionId) {
    out.put_u8(kind);
    out.put_u64_le(id.coordinator);
    out.put_u64_le(id.number);
}

pub fn put_sent(out: &mut Vec<u8>, id: TransactionId, entries: &PositionSet) {
    put_head(out, SENT, id);
    entries.encode(out);
}

pub fn put_claimed(out: &mut Vec<u8>, id: TransactionId, subscription: SubscriptionId, claim: &Claim) {
    put_head(out, CLAIMED, id);
    out.put_u64_le(subscription.0);
    claim.whole.encode(out);
    claim.cumulative.encode(out);
    out.put_u32_le(claim.batches.len() as u32);
    for (position, others) in &claim.batches {
        position.encode(out);
        out.put_u32_le(others.words().len() as u32);
        others.words().iter().for_each(|&word| out.put_u64_le(word));
    }
}

pub fn put_ended(out: &mut Vec<u8>, id: TransactionId) {
    put_head(out, ENDED, id);
}

fn take_claim(bytes: &mut &[u8]) -> Result<Claim, DecodeError> {
    let (whole, cumulative) = (PositionSet::decode(bytes)?, PositionSet::decode(bytes)?);
    let mut claim = Claim { whole, cumulative, ..Claim::default() };
    for _ in 0..bytes.try_get_u32_le()? {
        let (position, count) = (Position::decode(bytes)?, bytes.try_get_u32_le()?);
        let words = (0..count).map(|_| bytes.try_get_u64_le()).collect::<Result<Vec<_>, _>>()?;
        claim.batches.insert(position, AckSet::from_words(words, count.saturating_mul(u64::BITS)));
    }
    Ok(claim)
}

pub fn take_item(bytes: &mut &[u8]) -> Result<(TransactionId, Item), DecodeError> {
    let kind = bytes.try_get_u8()?;
    let id = TransactionId { coordinator: bytes.try_get_u64_le()?, number: bytes.try_get_u64_le()? };
    let item = match kind {
        SENT => Item::Sent(PositionSet::decode(bytes)?),
        CLAIMED => Item::Claimed(SubscriptionId(bytes.try_get_u64_le()?), take_claim(bytes)?),
        ENDED => Item::Ended,
        _ => return Err(DecodeError),
    };
    Ok((id, item))
}
