//! Framing: a total size, a command size, the command, and for some commands an entry.
//!
//! The envelope around a command has one optional field for each command. It is read and written
//! by hand, because a struct of them all would be kilobytes to clear for every message.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::encoding::{self, DecodeContext, WireType};

/// A frame may exceed the largest message by this much, for its command and metadata.
pub const SLACK_BYTES: usize = 10 << 10;
/// An oversized message is read and thrown away, so that it can be refused. Not one this large.
const DISCARD_BYTES_MAX: usize = 1 << 30;

pub trait Command: prost::Message + Default {
    const NUMBER: u32;
}

/// Bytes that are not a frame. Nothing after them can be trusted.
#[derive(Debug, thiserror::Error)]
#[error("malformed frame: {0}")]
pub struct Malformed(pub String);

impl From<prost::DecodeError> for Malformed {
    fn from(error: prost::DecodeError) -> Malformed {
        Malformed(error.to_string())
    }
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub number: u32,
    bytes: Bytes,
    body: Range<usize>,
    /// Where the entry starts, or its length if that was over the limit.
    entry: Result<usize, usize>,
}

impl Frame {
    pub fn command<C: prost::Message + Default>(&self) -> Result<C, Malformed> {
        Ok(C::decode(&self.bytes[self.body.clone()])?)
    }

    /// What follows the command, or its length if that was over the limit.
    pub fn into_entry(mut self) -> Result<Bytes, usize> {
        self.bytes.advance(self.entry?);
        Ok(self.bytes)
    }
}

/// The command's number, and where its fields are.
fn open_envelope(envelope: &[u8]) -> Result<(u32, Range<usize>), Malformed> {
    let (mut rest, mut number, mut body) = (envelope, None, 0..0);
    while !rest.is_empty() {
        match encoding::decode_key(&mut rest)? {
            (1, WireType::Varint) => number = Some(encoding::decode_varint(&mut rest)? as u32),
            (tag, WireType::LengthDelimited) if number.is_none_or(|number| number == tag) => {
                let length = encoding::decode_varint(&mut rest)? as usize;
                let start = envelope.len() - rest.len();
                rest.split_off(..length).ok_or_else(|| Malformed("a command runs past its end".into()))?;
                body = start..start + length;
            }
            (tag, wire_type) => encoding::skip_field(wire_type, tag, &mut rest, DecodeContext::default())?,
        }
    }
    Ok((number.ok_or_else(|| Malformed("a command has no type".into()))?, body))
}

/// Cuts frames off the front of a buffer.
pub struct Decoder {
    frame_bytes_max: usize,
    to_discard: usize,
}

impl Decoder {
    pub fn new(message_bytes_max: usize) -> Decoder {
        Decoder { frame_bytes_max: message_bytes_max + SLACK_BYTES, to_discard: 0 }
    }

    /// The next frame; `None` until all of it has arrived.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Malformed> {
        let discarded = self.to_discard.min(input.len());
        input.advance(discarded);
        self.to_discard -= discarded;
        let mut sizes = &**input;
        let Ok(total) = sizes.try_get_u32().map(|total| total as usize) else { return Ok(None) };
        if !(6..=DISCARD_BYTES_MAX).contains(&total) {
            return Err(Malformed(format!("a size of {total} bytes")));
        }
        let Ok(command) = sizes.try_get_u32().map(|command| command as usize) else { return Ok(None) };
        let oversized = total > self.frame_bytes_max;
        if command + 4 > total || (oversized && command > SLACK_BYTES) {
            return Err(Malformed(format!("a command of {command} bytes in a frame of {total}")));
        }
        let (entry_bytes, needed) = (total - 4 - command, if oversized { 8 + command } else { 4 + total });
        if input.len() < needed {
            return Ok(None);
        }
        self.to_discard = if oversized { entry_bytes } else { 0 };
        let (number, body) = open_envelope(&input[8..8 + command])?;
        let (bytes, body) = (input.split_to(needed).freeze(), 8 + body.start..8 + body.end);
        Ok(Some(Frame { number, bytes, body, entry: if oversized { Err(entry_bytes) } else { Ok(8 + command) } }))
    }

    /// How many bytes the frame at the front of `input` still lacks, once its sizes are there. One that is
    /// to be thrown away lacks nothing.
    pub fn missing(&self, input: &[u8]) -> usize {
        match sizes_of(input) {
            Some((total, _)) if total <= self.frame_bytes_max => (4 + total).saturating_sub(input.len()),
            _ => 0,
        }
    }
}

/// The sizes of the frame at the front of `input`, and of its command.
fn sizes_of(mut input: &[u8]) -> Option<(usize, usize)> {
    Some((input.try_get_u32().ok()? as usize, input.try_get_u32().ok()? as usize))
}

/// Whether the frame at the front of `input` is known to carry no message.
pub fn is_only_a_command(input: &[u8]) -> bool {
    sizes_of(input).is_some_and(|(total, command)| total == 4 + command)
}

/// Writes a frame up to where its entry of `entry_bytes` starts.
pub fn put_command<C: Command>(out: &mut BytesMut, command: &C, entry_bytes: usize) {
    let body = command.encoded_len();
    let envelope = 2 + encoding::key_len(C::NUMBER) + encoding::encoded_len_varint(body as u64) + body;
    let put = |out: &mut &mut [u8]| {
        out.put_u32((4 + envelope + entry_bytes) as u32);
        out.put_u32(envelope as u32);
        out.put_slice(&[1 << 3, C::NUMBER as u8]);
        encoding::encode_key(C::NUMBER, WireType::LengthDelimited, out);
        encoding::encode_varint(body as u64, out);
        command.encode_raw(out);
    };
    // Into a plain slice, which takes single bytes several times faster.
    let start = out.len();
    out.resize(start + 8 + envelope, 0);
    put(&mut &mut out[start..]);
}

pub fn encode(command: &impl Command) -> Bytes {
    let mut out = BytesMut::new();
    put_command(&mut out, command, 0);
    out.freeze()
}
