//! What a simulated user does. Times are in minutes.

use ebbline::model::subscription_type::SubscriptionType;

pub const SUBSCRIPTIONS: [&str; 2] = ["a", "b"];
pub const HOUR: u64 = 60;

/// What stays the same throughout a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setup {
    /// 0 for a topic that is not partitioned.
    pub partitions: usize,
    /// The type of each subscription's consumers.
    pub kinds: [SubscriptionType; 2],
    pub grace: u64,
}

impl Setup {
    pub const PLAIN: Setup = Setup { partitions: 0, kinds: [SubscriptionType::Shared; 2], grace: 0 };

    pub fn kind_of(&self, subscription: &str) -> SubscriptionType {
        self.kinds[usize::from(subscription == SUBSCRIPTIONS[1])]
    }

    /// The topics that hold messages. A topic that is not partitioned counts as partition 0.
    pub fn topic_count(&self) -> usize {
        self.partitions.max(1)
    }
}

/// A message's number, and how often it has been replayed.
pub type Name = (u64, u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Single,
    Batch,
    /// A crash can leave fewer chunks than there should be.
    Chunked {
        stored: usize,
        of: usize,
    },
}

/// One message, a batch of them, or all chunks of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Publication {
    /// Each with its key.
    pub messages: Vec<(Name, Option<u8>)>,
    pub shape: Shape,
    pub due: Option<u64>,
    pub own_ttl: Option<u64>,
}

impl Publication {
    pub fn single(number: u64, due: Option<u64>) -> Publication {
        Publication { messages: vec![((number, 0), None)], shape: Shape::Single, due, own_ttl: None }
    }

    pub fn name(&self) -> Name {
        self.messages[0].0
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        self.messages.iter().map(|(name, _)| *name)
    }

    pub fn entries(&self) -> usize {
        match self.shape {
            Shape::Chunked { stored, .. } => stored,
            Shape::Single | Shape::Batch => 1,
        }
    }

    pub fn is_whole(&self) -> bool {
        !matches!(self.shape, Shape::Chunked { stored, of } if stored < of)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policies {
    pub ttl: Option<u64>,
    pub retention: Option<u64>,
    /// In messages or chunks, which all have one size.
    pub eviction: Option<usize>,
    pub max_redeliveries: Option<u32>,
    pub subscription_lifetime: Option<u64>,
    pub deduplicates: bool,
}

/// A subscription on one partition.
pub type Place = (usize, &'static str);

#[derive(Clone, Debug)]
pub enum Step {
    Publish(usize, Vec<Publication>),
    Acknowledge(Place, Vec<Name>),
    /// Everything that was delivered up to this message, with one cumulative acknowledgement.
    AcknowledgeThrough(Place, Name),
    Nack(Place, Name),
    Seek(Place),
    Cancel(usize, Name),
    Reschedule(usize, Name, u64),

    // These go through the admin API, and to all partitions.
    Subscribe {
        name: &'static str,
        earliest: bool,
    },
    Unsubscribe(&'static str),
    Rewind(&'static str),
    ClearBacklog(&'static str),
    Replay(&'static str),
    Discard(&'static str),
    Compact,
    DropCompaction,
    Trim,
    /// Differs from the policies before it in one of them at most.
    Set(Policies),
    RecreateTopic,

    Wait(u64),
    /// The broker is stopped under a connected consumer, and stays down for this long.
    Outage(u64),
}

impl Step {
    fn place(&self) -> Option<Place> {
        match *self {
            Step::Acknowledge(place, _)
            | Step::AcknowledgeThrough(place, _)
            | Step::Nack(place, _)
            | Step::Seek(place) => Some(place),
            _ => None,
        }
    }

    pub fn has_consumers(&self) -> bool {
        self.place().is_some()
    }

    /// The first that it touches.
    pub fn partition(&self) -> usize {
        match *self {
            Step::Publish(index, _) | Step::Cancel(index, _) | Step::Reschedule(index, ..) => index,
            _ => self.place().map_or(0, |(index, _)| index),
        }
    }

    /// A step of several commits, which its user repeats after a crash. The end must be as if it had run once.
    pub fn is_repeated_after_a_crash(&self) -> bool {
        matches!(self, Step::Replay(_) | Step::Compact | Step::RecreateTopic)
    }
}
