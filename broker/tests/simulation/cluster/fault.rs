//! What befalls a node, and when.

use fastrand::Rng;

use super::process::Process;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// With its disk.
    Kill,
    Terminate,
    Pause,
    CutFromEtcd,
    CutFromBucket,
    CutFromNodes,
    /// Those of etcd, of the bucket and of other nodes.
    LostReplies,
    StaleWatch,
}

#[derive(Clone, Copy, Debug)]
pub enum Victim {
    /// The node that serves the step's partition.
    Owner,
    Node(usize),
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub victim: Victim,
    /// From the step's beginning. One that comes before it may have moved shards by then.
    pub after_ms: i64,
    pub lasts_ms: u64,
}

impl Fault {
    pub fn choose(random: &mut Rng) -> Fault {
        use Kind::*;
        let kinds =
            [Kill, Kill, Terminate, Pause, Pause, CutFromEtcd, CutFromBucket, CutFromNodes, LostReplies, StaleWatch];
        Fault {
            kind: kinds[random.usize(..kinds.len())],
            victim: [Victim::Owner, Victim::Owner, Victim::Node(random.usize(..3)), Victim::All][random.usize(..4)],
            after_ms: [random.i64(0..15), random.i64(0..80), random.i64(0..400), random.i64(-7000..0)]
                [random.usize(..4)],
            lasts_ms: [random.u64(..3000), random.u64(5000..14_000)][random.usize(..2)],
        }
    }
}

impl Kind {
    /// Begins or ends it. A node that it has ended is started again when all faults are over.
    pub async fn set(self, process: &Process, is_on: bool) {
        let condition = &process.wires.condition;
        match self {
            // The bucket outlives the process.
            Kind::LostReplies if process.is_dead() => process.bucket.set_faults(0),
            _ if process.is_dead() => {}
            Kind::Kill => process.kill(),
            Kind::Terminate => process.terminate().await,
            Kind::Pause => condition.change(|it| it.is_paused = is_on),
            Kind::CutFromEtcd => condition.change(|it| it.is_cut_from_etcd = is_on),
            Kind::CutFromBucket => process.bucket.set_away(is_on),
            Kind::CutFromNodes => condition.change(|it| it.is_cut_from_nodes = is_on),
            Kind::LostReplies => {
                condition.change(|it| it.loses_replies = is_on);
                process.bucket.set_faults(if is_on { 10 } else { 0 });
            }
            Kind::StaleWatch => condition.change(|it| it.has_a_stale_watch = is_on),
        }
    }
}
