//! Choosing the shard of a new topic. It stays there for good.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::model::ids::ShardId;
use crate::model::name::TopicName;

/// What is known of one shard that a topic could go to.
pub struct Candidate {
    pub shard: ShardId,
    /// The node that should have it.
    pub node: Option<String>,
    pub topics: usize,
}

/// Places one topic, or the partitions of one.
pub struct Placer {
    candidates: Vec<Candidate>,
    partitions_by_shard: BTreeMap<ShardId, usize>,
    partitions_by_node: BTreeMap<Option<String>, usize>,
}

impl Placer {
    /// There has to be a candidate. `partitions` are the shards of those that the topic has already.
    pub fn new(candidates: Vec<Candidate>, partitions: impl Iterator<Item = ShardId>) -> Placer {
        let mut placer =
            Placer { candidates, partitions_by_shard: BTreeMap::new(), partitions_by_node: BTreeMap::new() };
        for shard in partitions {
            placer.count_partition(shard);
        }
        placer
    }

    fn count_partition(&mut self, shard: ShardId) {
        if let Some(candidate) = self.candidates.iter().find(|candidate| candidate.shard == shard) {
            *self.partitions_by_shard.entry(shard).or_default() += 1;
            *self.partitions_by_node.entry(candidate.node.clone()).or_default() += 1;
        }
    }

    /// Partitions spread over the shards, and over the nodes. Beyond that, the shard with the fewest topics wins.
    pub fn next(&mut self) -> ShardId {
        let load = |it: &&Candidate| {
            (self.partitions_by_shard.get(&it.shard), self.partitions_by_node.get(&it.node), it.topics)
        };
        let shard = self.candidates.iter().min_by_key(load).expect("there is a candidate").shard;
        self.count_partition(shard);
        shard
    }
}

/// The shard to whose node a lookup sends the clients of a topic that does not exist. That node then creates it.
///
/// It goes by the name, because many lookups come before the first of their topics is counted.
pub fn shard_for_lookup(candidates: &[Candidate], name: &TopicName) -> ShardId {
    let mean = candidates.iter().map(|candidate| candidate.topics).sum::<usize>() / candidates.len();
    let roomy: Vec<_> = candidates.iter().filter(|candidate| candidate.topics <= mean + mean / 8 + 1).collect();
    roomy[xxh3_64(name.to_string().as_bytes()) as usize % roomy.len()].shard
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidates(shards: &[(&str, usize)]) -> Vec<Candidate> {
        let candidate = |(shard, &(node, topics)): (u8, &(&str, usize))| Candidate {
            shard: ShardId(shard),
            node: Some(node.into()),
            topics,
        };
        (0..).zip(shards).map(candidate).collect()
    }

    #[test]
    fn partitions_spread_over_nodes_and_then_over_their_shards() {
        let shards = candidates(&[("a", 0), ("a", 0), ("b", 9), ("b", 5), ("c", 7), ("c", 7)]);
        let mut placer = Placer::new(shards, [ShardId(0)].into_iter());
        assert_eq!([(); 5].map(|()| placer.next().0), [3, 4, 1, 5, 2]);
    }

    #[test]
    fn new_topics_go_to_new_shards() {
        let shards = candidates(&[("a", 100), ("b", 100), ("a", 0), ("b", 3)]);
        let chosen = (0..50).map(|number| shard_for_lookup(&shards, &number.to_string().parse().unwrap()).0);
        assert_eq!(std::collections::BTreeSet::from_iter(chosen), [2, 3].into());
        assert_eq!(Placer::new(shards, std::iter::empty()).next(), ShardId(2));
    }
}
