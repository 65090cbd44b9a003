//! Pulsar's binary protocol: commands, their framing, and the messages that they carry.

pub mod commands;
mod compression;
pub mod frame;
pub mod message;
pub mod outbox;

/// The newest protocol version that the broker speaks.
pub const PROTOCOL_VERSION: i32 = 21;

/// Declares protobuf messages as `tag name: Type [prost kind]`; a command also gives its number.
macro_rules! messages {
    ($($name:ident $(= $number:literal)? { $($tag:tt $field:ident: $type:ty [$($kind:tt)*]),* $(,)? })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
        $(impl $crate::wire::frame::Command for $name {
            const NUMBER: u32 = $number;
        })?
    )*};
}
use messages;
