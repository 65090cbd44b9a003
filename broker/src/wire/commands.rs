//! The commands, with the fields that Ebbline reads or writes. Enumerations are plain integers.

use bytes::Bytes;
use cursor::Position;

super::messages! {
    MessageId {
        1 ledger: i64 [int64, required], 2 entry: i64 [int64, required], 3 partition: Option<i32> [int32, optional],
        4 batch_index: Option<i32> [int32, optional], 5 ack_set: Vec<u64> [uint64, repeated, packed = "false"],
        7 first_chunk: Option<Box<MessageId>> [message, optional, boxed],
    }
    KeyValue { 1 key: String [string, required], 2 value: String [string, required] }
    Schema {
        1 name: String [string, required], 3 data: Vec<u8> [bytes = "vec", required], 4 kind: i32 [int32, required],
        5 properties: Vec<KeyValue> [message, repeated],
    }
    HashRange { 1 start: i32 [int32, required], 2 end: i32 [int32, required] }
    KeySharedMeta {
        1 mode: i32 [int32, required], 3 ranges: Vec<HashRange> [message, repeated],
        4 allow_out_of_order: Option<bool> [bool, optional],
    }
    Features {
        1 auth_refresh: Option<bool> [bool, optional], 4 topic_watchers: Option<bool> [bool, optional],
        5 metadata_without_creation: Option<bool> [bool, optional],
    }
    AuthData { 1 method: String [string, required], 2 data: Vec<u8> [bytes = "vec", required] }
    NamedSubscription { 1 topic: String [string, required], 2 subscription: String [string, required] }
    AnyRequest { 1 request_id: u64 [uint64, required] }

    Connect = 2 {
        1 client_version: String [string, required], 3 auth_data: Option<Vec<u8>> [bytes = "vec", optional],
        4 protocol_version: Option<i32> [int32, optional], 5 auth_method: Option<String> [string, optional],
        6 proxy_to: Option<String> [string, optional],
        7 original_principal: Option<String> [string, optional], 10 features: Option<Features> [message, optional],
    }
    Connected = 3 {
        1 server_version: String [string, required], 2 protocol_version: i32 [int32, required],
        3 max_message_size: i32 [int32, required], 4 features: Option<Features> [message, optional],
    }
    Subscribe = 4 {
        1 topic: String [string, required], 2 subscription: String [string, required], 3 kind: i32 [int32, required],
        4 consumer_id: u64 [uint64, required], 5 request_id: u64 [uint64, required],
        6 consumer_name: Option<String> [string, optional], 7 priority: Option<i32> [int32, optional],
        8 durable: Option<bool> [bool, optional], 9 start: Option<MessageId> [message, optional],
        10 metadata: Vec<KeyValue> [message, repeated], 11 read_compacted: Option<bool> [bool, optional],
        12 schema: Option<Schema> [message, optional], 13 initial_position: Option<i32> [int32, optional],
        14 replicate_state: Option<bool> [bool, optional], 15 force_topic_creation: Option<bool> [bool, optional],
        16 rollback_seconds: Option<u64> [uint64, optional], 17 key_shared: Option<KeySharedMeta> [message, optional],
        18 properties: Vec<KeyValue> [message, repeated], 19 epoch: Option<u64> [uint64, optional],
    }
    Producer = 5 {
        1 topic: String [string, required], 2 producer_id: u64 [uint64, required], 3 request_id: u64 [uint64, required],
        4 name: Option<String> [string, optional], 5 encrypted: Option<bool> [bool, optional],
        6 metadata: Vec<KeyValue> [message, repeated],
        7 schema: Option<Schema> [message, optional], 8 epoch: Option<u64> [uint64, optional],
        9 name_is_users: Option<bool> [bool, optional], 10 access_mode: Option<i32> [int32, optional],
        11 topic_epoch: Option<u64> [uint64, optional], 13 initial_subscription: Option<String> [string, optional],
    }
    Send = 6 {
        1 producer_id: u64 [uint64, required], 2 sequence_id: u64 [uint64, required],
        4 transaction_low: Option<u64> [uint64, optional], 5 transaction_high: Option<u64> [uint64, optional],
        6 highest_sequence_id: Option<u64> [uint64, optional],
    }
    SendReceipt = 7 {
        1 producer_id: u64 [uint64, required], 2 sequence_id: u64 [uint64, required], 3 id: MessageId [message, required],
        4 highest_sequence_id: Option<u64> [uint64, optional],
    }
    SendError = 8 {
        1 producer_id: u64 [uint64, required], 2 sequence_id: u64 [uint64, required], 3 error: i32 [int32, required],
        4 message: String [string, required],
    }
    Message = 9 {
        1 consumer_id: u64 [uint64, required], 2 id: MessageId [message, required],
        3 redelivery_count: Option<u32> [uint32, optional], 4 ack_set: Vec<u64> [uint64, repeated, packed = "false"],
        5 epoch: Option<u64> [uint64, optional],
    }
    Ack = 10 {
        1 consumer_id: u64 [uint64, required], 2 cumulative: bool [bool, required], 3 ids: Vec<MessageId> [message, repeated],
        6 transaction_low: Option<u64> [uint64, optional], 7 transaction_high: Option<u64> [uint64, optional],
        8 request_id: Option<u64> [uint64, optional],
    }
    Flow = 11 { 1 consumer_id: u64 [uint64, required], 2 permits: u32 [uint32, required] }
    Unsubscribe = 12 {
        1 consumer_id: u64 [uint64, required], 2 request_id: u64 [uint64, required], 3 force: Option<bool> [bool, optional],
    }
    Success = 13 { 1 request_id: u64 [uint64, required] }
    Error = 14 { 1 request_id: u64 [uint64, required], 2 error: i32 [int32, required], 3 message: String [string, required] }
    CloseProducer = 15 { 1 producer_id: u64 [uint64, required], 2 request_id: u64 [uint64, required] }
    CloseConsumer = 16 { 1 consumer_id: u64 [uint64, required], 2 request_id: u64 [uint64, required] }
    ProducerSuccess = 17 {
        1 request_id: u64 [uint64, required], 2 name: String [string, required], 3 last_sequence_id: i64 [int64, required],
        4 schema_version: Bytes [bytes = "bytes", required], 5 topic_epoch: Option<u64> [uint64, optional],
        6 ready: bool [bool, required],
    }
    Ping = 18 {}
    Pong = 19 {}
    Redeliver = 20 {
        1 consumer_id: u64 [uint64, required], 2 ids: Vec<MessageId> [message, repeated], 3 epoch: Option<u64> [uint64, optional],
    }
    Partitions = 21 {
        1 topic: String [string, required], 2 request_id: u64 [uint64, required], 6 may_create: Option<bool> [bool, optional],
    }
    PartitionsResponse = 22 {
        1 partitions: Option<u32> [uint32, optional], 2 request_id: u64 [uint64, required], 3 failed: bool [bool, required],
        4 error: Option<i32> [int32, optional], 5 message: Option<String> [string, optional],
    }
    Lookup = 23 {
        1 topic: String [string, required], 2 request_id: u64 [uint64, required], 3 authoritative: Option<bool> [bool, optional],
        7 listener: Option<String> [string, optional],
    }
    LookupResponse = 24 {
        1 url: Option<String> [string, optional], 2 tls_url: Option<String> [string, optional], 3 response: i32 [int32, required],
        4 request_id: u64 [uint64, required], 5 authoritative: bool [bool, required], 6 error: Option<i32> [int32, optional],
        7 message: Option<String> [string, optional], 8 through_service_url: bool [bool, required],
    }
    ConsumerStats = 25 { 1 request_id: u64 [uint64, required], 4 consumer_id: u64 [uint64, required] }
    ConsumerStatsResponse = 26 {
        1 request_id: u64 [uint64, required], 2 error: Option<i32> [int32, optional], 3 message: Option<String> [string, optional],
        4 rate_out: f64 [double, required], 5 throughput_out: f64 [double, required], 6 rate_redeliver: f64 [double, required],
        7 name: String [string, required], 8 permits: u64 [uint64, required], 9 unacknowledged: u64 [uint64, required],
        10 blocked: bool [bool, required], 11 address: String [string, required], 12 connected_since: String [string, required],
        13 kind: String [string, required], 14 rate_expired: f64 [double, required], 15 backlog: u64 [uint64, required],
    }
    ReachedEndOfTopic = 27 { 1 consumer_id: u64 [uint64, required] }
    Seek = 28 {
        1 consumer_id: u64 [uint64, required], 2 request_id: u64 [uint64, required], 3 id: Option<MessageId> [message, optional],
        4 publish_time: Option<u64> [uint64, optional],
    }
    GetLastMessageId = 29 { 1 consumer_id: u64 [uint64, required], 2 request_id: u64 [uint64, required] }
    GetLastMessageIdResponse = 30 {
        1 last: MessageId [message, required], 2 request_id: u64 [uint64, required], 3 mark_delete: MessageId [message, required],
    }
    ActiveConsumerChange = 31 { 1 consumer_id: u64 [uint64, required], 2 active: bool [bool, required] }
    GetTopics = 32 { 1 request_id: u64 [uint64, required], 2 namespace: String [string, required], 3 mode: Option<i32> [int32, optional] }
    GetTopicsResponse = 33 { 1 request_id: u64 [uint64, required], 2 topics: Vec<String> [string, repeated], 4 hash: String [string, required] }
    GetSchema = 34 {
        1 request_id: u64 [uint64, required], 2 topic: String [string, required], 3 version: Option<Bytes> [bytes = "bytes", optional],
    }
    GetSchemaResponse = 35 {
        1 request_id: u64 [uint64, required], 2 error: Option<i32> [int32, optional], 3 message: Option<String> [string, optional],
        4 schema: Option<Schema> [message, optional], 5 version: Option<Bytes> [bytes = "bytes", optional],
    }
    AuthChallenge = 36 { 2 challenge: AuthData [message, required] }
    AuthResponse = 37 { 2 response: AuthData [message, required] }
    AckResponse = 38 {
        1 consumer_id: u64 [uint64, required], 4 error: Option<i32> [int32, optional], 5 message: Option<String> [string, optional],
        6 request_id: u64 [uint64, required],
    }
    GetOrCreateSchema = 39 { 1 request_id: u64 [uint64, required], 2 topic: String [string, required], 3 schema: Schema [message, required] }
    GetOrCreateSchemaResponse = 40 {
        1 request_id: u64 [uint64, required], 2 error: Option<i32> [int32, optional], 3 message: Option<String> [string, optional],
        4 version: Option<Bytes> [bytes = "bytes", optional],
    }
    NewTransaction = 50 {
        1 request_id: u64 [uint64, required], 2 timeout_ms: u64 [uint64, required], 3 coordinator: u64 [uint64, required],
    }
    NewTransactionResponse = 51 {
        1 request_id: u64 [uint64, required], 2 low: u64 [uint64, required], 3 high: u64 [uint64, required],
        4 error: Option<i32> [int32, optional], 5 message: Option<String> [string, optional],
    }
    AddPartitions = 52 {
        1 request_id: u64 [uint64, required], 2 low: u64 [uint64, required], 3 high: u64 [uint64, required],
        4 topics: Vec<String> [string, repeated],
    }
    AddPartitionsResponse = 53 {
        1 request_id: u64 [uint64, required], 2 low: u64 [uint64, required], 3 high: u64 [uint64, required],
        4 error: Option<i32> [int32, optional], 5 message: Option<String> [string, optional],
    }
    AddSubscriptions = 54 {
        1 request_id: u64 [uint64, required], 2 low: u64 [uint64, required], 3 high: u64 [uint64, required],
        4 subscriptions: Vec<NamedSubscription> [message, repeated],
    }
    AddSubscriptionsResponse = 55 {
        1 request_id: u64 [uint64, required], 2 low: u64 [uint64, required], 3 high: u64 [uint64, required],
        4 error: Option<i32> [int32, optional], 5 message: Option<String> [string, optional],
    }
    EndTransaction = 56 {
        1 request_id: u64 [uint64, required], 2 low: u64 [uint64, required], 3 high: u64 [uint64, required],
        4 action: i32 [int32, required],
    }
    EndTransactionResponse = 57 {
        1 request_id: u64 [uint64, required], 2 low: u64 [uint64, required], 3 high: u64 [uint64, required],
        4 error: Option<i32> [int32, optional], 5 message: Option<String> [string, optional],
    }
    ConnectToCoordinator = 62 { 1 request_id: u64 [uint64, required], 2 coordinator: u64 [uint64, required] }
    ConnectToCoordinatorResponse = 63 {
        1 request_id: u64 [uint64, required], 2 error: Option<i32> [int32, optional],
        3 message: Option<String> [string, optional],
    }
    WatchTopics = 64 {
        1 request_id: u64 [uint64, required], 2 watcher_id: u64 [uint64, required],
        3 namespace: String [string, required], 4 pattern: String [string, required],
        5 hash: Option<String> [string, optional],
    }
    WatchTopicsSuccess = 65 {
        1 request_id: u64 [uint64, required], 2 watcher_id: u64 [uint64, required],
        3 topics: Vec<String> [string, repeated], 4 hash: String [string, required],
    }
    WatchTopicsUpdate = 66 {
        1 watcher_id: u64 [uint64, required], 2 added: Vec<String> [string, repeated],
        3 deleted: Vec<String> [string, repeated], 4 hash: String [string, required],
    }
    WatchTopicsClose = 67 { 1 request_id: u64 [uint64, required], 2 watcher_id: u64 [uint64, required] }
}

/// The request id of a close that the broker starts.
pub const NO_REQUEST: u64 = u64::MAX;
/// The answers to a lookup.
pub const LOOKUP_REDIRECT: i32 = 0;
pub const LOOKUP_CONNECT: i32 = 1;
pub const LOOKUP_FAILED: i32 = 2;
pub const EARLIEST: i32 = 1;
/// The actions that end a transaction.
pub const COMMIT: i32 = 0;
pub const ABORT: i32 = 1;

impl MessageId {
    pub fn new((ledger, entry): (i64, i64)) -> MessageId {
        MessageId { ledger, entry, ..MessageId::default() }
    }

    /// Says that nothing was stored.
    pub fn none() -> MessageId {
        MessageId::new((-1, -1))
    }

    /// The entry that it names, if it can name one.
    pub fn position(&self) -> Option<Position> {
        Some(Position::new(self.ledger.try_into().ok()?, self.entry.try_into().ok()?))
    }
}

impl From<Position> for MessageId {
    fn from(position: Position) -> MessageId {
        MessageId::new((position.ledger as i64, position.entry.into()))
    }
}

pub fn to_map(pairs: Vec<KeyValue>) -> std::collections::BTreeMap<String, String> {
    pairs.into_iter().map(|pair| (pair.key, pair.value)).collect()
}
