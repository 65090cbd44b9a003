//! Who should own each shard. Every node works that out from the same facts, so none has to lead.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// `nodes` are those that may have shards, and `owners` says who has each now. Returns who should have each.
///
/// No two nodes differ by more than one shard, and no shard moves unless that needs it.
pub fn plan<'a>(nodes: &[&'a str], owners: &[Option<&str>]) -> Vec<Option<&'a str>> {
    if nodes.is_empty() {
        return vec![None; owners.len()];
    }
    let mut ranked = nodes.to_vec();
    ranked.sort_by_cached_key(|&node| (Reverse(owners.iter().filter(|owner| **owner == Some(node)).count()), node));
    let (each, with_one_more) = (owners.len() / nodes.len(), owners.len() % nodes.len());
    let mut room: BTreeMap<&str, usize> =
        ranked.into_iter().enumerate().map(|(rank, node)| (node, each + usize::from(rank < with_one_more))).collect();
    let mut keep = |owner: &str| {
        let (&node, left) = room.iter_mut().find(|(node, left)| **node == owner && **left > 0)?;
        *left -= 1;
        Some(node)
    };
    let mut planned: Vec<_> = owners.iter().map(|owner| keep((*owner)?)).collect();
    // In order of name, so that the rest of the plan stays the same as its shards are claimed.
    let mut places = room.into_iter().flat_map(|(node, left)| std::iter::repeat_n(node, left));
    for free in planned.iter_mut().filter(|node| node.is_none()) {
        *free = places.next();
    }
    planned
}

#[cfg(test)]
mod tests {
    use super::plan;

    const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

    #[test]
    fn shards_spread_evenly_and_only_those_of_a_node_that_comes_or_goes_move() {
        for seed in 0..200 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (mut nodes, mut owners) = (vec!["a"], vec![Some("a"); random.usize(1..20)]);
            for _ in 0..20 {
                let changed = random.choice(NAMES).unwrap();
                match nodes.iter().position(|node| *node == changed) {
                    Some(_) if nodes.len() == 1 => continue,
                    Some(at) => _ = nodes.remove(at),
                    None => nodes.push(changed),
                }
                let before = owners.clone();
                // One claim at a time, each on the plan as it is by then.
                for claims in 0.. {
                    let planned = plan(&nodes, &owners);
                    let moving: Vec<_> = (0..owners.len()).filter(|&shard| planned[shard] != owners[shard]).collect();
                    let Some(shard) = random.choice(moving) else { break };
                    assert_eq!(owners[shard], before[shard], "seed {seed}: a shard moves twice after {claims} claims");
                    owners[shard] = planned[shard];
                }
                let counts = nodes.iter().map(|node| owners.iter().filter(|owner| **owner == Some(node)).count());
                assert!(counts.clone().max().unwrap() - counts.min().unwrap() <= 1, "seed {seed}");
                for (old, new) in before.iter().zip(&owners).filter(|(old, new)| old != new) {
                    assert!(*old == Some(changed) || *new == Some(changed), "seed {seed}");
                }
            }
        }
    }
}
