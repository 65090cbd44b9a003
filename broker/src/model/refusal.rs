//! Why a request was refused, in terms that both the binary protocol and HTTP can give.

use serde::{Deserialize, Serialize};

/// The error codes of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServerError {
    Metadata = 1,
    Persistence = 2,
    Authentication = 3,
    Authorization = 4,
    ConsumerBusy = 5,
    ServiceNotReady = 6,
    QuotaExceeded = 8,
    Checksum = 9,
    TopicNotFound = 11,
    SubscriptionNotFound = 12,
    ConsumerNotFound = 13,
    TopicTerminated = 15,
    ProducerBusy = 16,
    InvalidTopicName = 17,
    IncompatibleSchema = 18,
    ConsumerAssign = 19,
    CoordinatorNotFound = 20,
    InvalidTransactionStatus = 21,
    NotAllowed = 22,
    TransactionConflict = 23,
    TransactionNotFound = 24,
    ProducerFenced = 25,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub code: ServerError,
    pub status: u16,
    pub reason: String,
}

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

pub fn is_not_found<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|refusal| refusal.status == 404)
}

macro_rules! refusals {
    ($($name:ident: $code:ident, $status:literal;)*) => {
        impl Refusal {$(
            pub fn $name(reason: impl ToString) -> Refusal {
                Refusal { code: ServerError::$code, status: $status, reason: reason.to_string() }
            }
        )*}
    };
}

refusals! {
    invalid: NotAllowed, 400;
    unauthenticated: Authentication, 401;
    forbidden: Authorization, 403;
    not_found: TopicNotFound, 404;
    no_partition: TopicNotFound, 412;
    no_subscription: SubscriptionNotFound, 404;
    unsupported: NotAllowed, 405;
    not_acceptable: NotAllowed, 406;
    conflict: NotAllowed, 409;
    incompatible_schema: IncompatibleSchema, 409;
    precondition: NotAllowed, 412;
    bad_name: InvalidTopicName, 412;
    in_use: Metadata, 412;
    consumer_busy: ConsumerBusy, 412;
    bad_ranges: ConsumerAssign, 412;
    producer_busy: ProducerBusy, 412;
    fenced: ProducerFenced, 412;
    terminated: TopicTerminated, 412;
    checksum: Checksum, 400;
    no_consumer: ConsumerNotFound, 404;
    quota: QuotaExceeded, 412;
    unprocessable: NotAllowed, 422;
    invalid_schema: IncompatibleSchema, 422;
    no_transaction: TransactionNotFound, 404;
    transaction_ending: InvalidTransactionStatus, 409;
    transaction_conflict: TransactionConflict, 409;
    storage: Persistence, 500;
    try_again: ServiceNotReady, 503;
}

impl From<ledger::Error> for Refusal {
    fn from(error: ledger::Error) -> Refusal {
        match error {
            ledger::Error::Fenced => Refusal::try_again(error),
            _ => Refusal::storage(error),
        }
    }
}

impl From<ledger::ReadError> for Refusal {
    fn from(error: ledger::ReadError) -> Refusal {
        match error {
            ledger::ReadError::Released => Refusal::not_found("Message not found"),
            other => Refusal::storage(other),
        }
    }
}
