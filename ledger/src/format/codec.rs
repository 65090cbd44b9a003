//! Little-endian integers, LEB128 varints and bitmaps. Reading past the end yields `None`.

use roaring::RoaringBitmap;

use crate::Owner;

pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_varints(out: &mut Vec<u8>, values: &[u64]) {
    values.iter().for_each(|&value| put_varint(out, value));
}

/// Writes `value - previous` so that small steps in either direction are short.
pub fn put_delta(out: &mut Vec<u8>, previous: u64, value: u64) {
    let delta = value.wrapping_sub(previous) as i64;
    put_varint(out, ((delta << 1) ^ (delta >> 63)) as u64);
}

pub fn put_bitmap(out: &mut Vec<u8>, bitmap: &RoaringBitmap) {
    if bitmap.is_empty() {
        return out.push(0);
    }
    put_varint(out, bitmap.serialized_size() as u64);
    bitmap.serialize_into(out).expect("a Vec takes every write");
}

pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Reader<'a> {
        Reader(bytes)
    }

    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn peek(&self, length: usize) -> Option<&'a [u8]> {
        self.0.get(..length)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(8)?.try_into().ok()?))
    }

    pub fn varint<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value.try_into().ok();
            }
        }
        None
    }

    /// A varint small enough to be counted on from without overflow.
    pub fn counter(&mut self) -> Option<u64> {
        self.varint().filter(|&value| value < 1 << 62)
    }

    pub fn delta(&mut self, previous: u64) -> Option<u64> {
        let zigzag: u64 = self.varint()?;
        Some(previous.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
    }

    pub fn owner(&mut self) -> Option<Owner> {
        Some(Owner([self.varint()?, self.varint()?, self.varint()?]))
    }

    pub fn bitmap(&mut self) -> Option<RoaringBitmap> {
        match self.varint()? {
            0 => Some(RoaringBitmap::new()),
            length => RoaringBitmap::deserialize_from(self.bytes(length)?).ok(),
        }
    }

    /// A count, then that many items. It allocates only for items that are really there.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.varint::<u64>()?).map(|_| item(self)).collect()
    }
}
