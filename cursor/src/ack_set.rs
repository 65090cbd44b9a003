//! Which messages of one batch are still unacknowledged.

use bitvec::prelude::{BitVec, Lsb0};

/// One bit for each message of a batch, set while the message is unacknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AckSet(BitVec<u64, Lsb0>);

impl AckSet {
    /// A batch of `size` messages, none acknowledged.
    pub fn full(size: u32) -> AckSet {
        let mut bits = BitVec::repeat(true, size as usize);
        bits.set_uninitialized(false);
        AckSet(bits)
    }

    /// Bit `i % 64` of word `i / 64` stands for message `i`. Missing words count as zeros, and
    /// bits from `size` on are ignored.
    pub fn from_words(words: impl IntoIterator<Item = u64>, size: u32) -> AckSet {
        let mut bits: BitVec<u64, Lsb0> =
            BitVec::from_vec(words.into_iter().take(size.div_ceil(64) as usize).collect());
        bits.truncate(size as usize);
        bits.set_uninitialized(false);
        AckSet(bits)
    }

    /// The inverse of [`AckSet::from_words`].
    pub fn words(&self) -> &[u64] {
        self.0.as_raw_slice()
    }

    /// How many messages are unacknowledged.
    pub fn remaining(&self) -> u32 {
        self.0.count_ones() as u32
    }

    /// Their indexes, ascending.
    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        self.0.iter_ones().map(|index| index as u32)
    }

    /// Whether message `index` is unacknowledged.
    pub fn contains(&self, index: u32) -> bool {
        self.0.get(index as usize).is_some_and(|bit| *bit)
    }

    /// Acknowledges message `index`.
    pub fn remove(&mut self, index: u32) {
        if self.contains(index) {
            self.0.set(index as usize, false);
        }
    }

    /// Also acknowledges whatever `other` has acknowledged.
    pub fn intersect(&mut self, other: &AckSet) {
        let others = other.words().iter().chain(std::iter::repeat(&0));
        self.0.as_raw_mut_slice().iter_mut().zip(others).for_each(|(word, other)| *word &= other);
    }
}
