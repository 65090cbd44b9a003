//! What operators, and other topics, ask of a topic or a shard. Each is plain data, so that any node can ask.
//!
//! The names of the types and of their fields are what nodes of different releases understand each other by.

mod changes;
mod clearing;
mod entries;
mod figures;
mod imports;
mod records;

pub use changes::{Change, ChangeSchedule, Terminate};
pub use clearing::{ClearCounted, Clearing, CountClearable};
pub use entries::{DueTime, Find, Found, ListBacklog, ListScheduled, ReadEntry, ReadKeys, ReadMessage};
pub use figures::{
    AnalyzeBacklog, BytesFrom, CountBeyondLimit, ExplainDelivery, ExplainStorage, FirstUnuploaded, InternalStats,
    Settle, Size, Stats, Summarize, Usage, UsageOfShard,
};
pub use imports::{Import, LastImported};
pub use records::{
    Compaction, CountClients, DurableSubscriptions, ListSubscriptions, SubscriptionProperties, TopicProperties,
};
