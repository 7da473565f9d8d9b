//! A tensor's shape and dtype, packed small enough to keep for every chunk.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

/// Name and size, by the number of `c10::ScalarType`. PyTorch only appends to its list. An empty name is a type that
/// holds bits or packed elements.
const DTYPES: [(&str, u8); 30] = [
    ("uint8", 1),
    ("int8", 1),
    ("int16", 2),
    ("int32", 4),
    ("int64", 8),
    ("float16", 2),
    ("float32", 4),
    ("float64", 8),
    ("complex32", 4),
    ("complex64", 8),
    ("complex128", 16),
    ("bool", 1),
    ("qint8", 1),
    ("quint8", 1),
    ("qint32", 4),
    ("bfloat16", 2),
    ("", 0),
    ("", 0),
    ("", 0),
    ("", 0),
    ("", 0),
    ("bits8", 1),
    ("bits16", 2),
    ("float8_e5m2", 1),
    ("float8_e4m3fn", 1),
    ("float8_e5m2fnuz", 1),
    ("float8_e4m3fnuz", 1),
    ("uint16", 2),
    ("uint32", 4),
    ("uint64", 8),
];

/// It is written and copied as two whole words, since a load stalls behind the stores of its single bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The first eight bytes of the sizes: seven bits to a byte, lowest first. A size ends at a byte whose top bit is clear.
    low: u64,
    /// Five more, and then the dtype, the count of bytes, and a bit that is always set.
    high: NonZeroU64,
}

const MOST_BYTES: u32 = 13;

impl Shape {
    /// `None` for an unknown dtype, a negative size, or more dimensions than there is room for.
    #[inline(always)]
    pub fn new(scalar_type: u8, sizes: &[i64]) -> Option<Shape> {
        Shape::element_bytes_of(scalar_type)?;
        let (mut packed, mut length) = (0u128, 0);
        let mut put_first =
            |bytes: u64, count| (packed, length) = (packed << (8 * count) | u128::from(bytes), length + count);
        for &size in sizes.iter().rev() {
            match size as u64 {
                size @ ..0x80 => put_first(size, 1),
                size @ ..0x4000 => put_first(size >> 7 << 8 | size & 0x7f | 0x80, 2),
                size => {
                    let top = i64::try_from(size).ok()?.ilog2() / 7;
                    put_first(size >> (7 * top), 1);
                    (0..top).rev().for_each(|index| put_first(size >> (7 * index) & 0x7f | 0x80, 1));
                }
            }
        }
        (length <= MOST_BYTES).then_some(())?;
        let high = (packed >> 64) as u64 | u64::from(scalar_type) << 40 | u64::from(length) << 48 | 1 << 63;
        Some(Shape { low: packed as u64, high: NonZeroU64::new(high)? })
    }

    /// `None` for an unknown dtype.
    #[inline]
    pub fn element_bytes_of(scalar_type: u8) -> Option<u64> {
        DTYPES.get(usize::from(scalar_type)).map(|&(_, bytes)| bytes.into()).filter(|&bytes| bytes > 0)
    }

    fn number(self) -> usize {
        usize::from((self.high.get() >> 40) as u8)
    }

    /// The numbers of these dtypes, for a framework that counts them otherwise. An empty name has none.
    pub const fn numbers_of<const N: usize>(names: [&str; N]) -> [Option<u8>; N] {
        const fn is_same(a: &[u8], b: &[u8]) -> bool {
            match (a, b) {
                ([first, a @ ..], [other, b @ ..]) => *first == *other && is_same(a, b),
                _ => a.len() == b.len(),
            }
        }
        let (mut numbers, mut pair) = ([None; N], 0);
        while pair < N * DTYPES.len() {
            let (name, number) = (names[pair % N], pair / N);
            if !name.is_empty() && is_same(name.as_bytes(), DTYPES[number].0.as_bytes()) {
                numbers[pair % N] = Some(number as u8);
            }
            pair += 1;
        }
        numbers
    }

    pub fn sizes(&self) -> impl Iterator<Item = u64> + use<> {
        let bytes = (u128::from(self.high.get()) << 64 | u128::from(self.low)).to_le_bytes();
        let mut bytes = bytes.into_iter().take(usize::from((self.high.get() >> 48) as u8));
        std::iter::from_fn(move || {
            let mut size = 0;
            for (index, byte) in bytes.by_ref().enumerate() {
                size |= u64::from(byte & 0x7f) << (7 * index);
                if byte & 0x80 == 0 {
                    return Some(size);
                }
            }
            None
        })
    }

    pub fn dtype(&self) -> &'static str {
        DTYPES[self.number()].0
    }

    pub fn elements(&self) -> u64 {
        self.sizes().fold(1, u64::saturating_mul)
    }

    pub fn element_bytes(&self) -> u64 {
        DTYPES[self.number()].1.into()
    }

    /// What the elements take, end to end.
    pub fn bytes(&self) -> u64 {
        self.sizes().fold(self.element_bytes(), u64::saturating_mul)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_shape_comes_back_whole_or_not_at_all(parts in proptest::collection::vec((0..i64::MAX, 20..64u32), 0..7)) {
            let sizes: Vec<i64> = parts.iter().map(|(size, shift)| size >> shift).collect();
            let bytes = |size: &i64| (64 - size.leading_zeros()).div_ceil(7).max(1);
            match Shape::new(6, &sizes) {
                Some(shape) => assert_eq!(shape.sizes().map(|size| size as i64).collect::<Vec<_>>(), sizes),
                None => assert!(sizes.iter().map(bytes).sum::<u32>() > MOST_BYTES),
            }
        }
    }

    #[test]
    fn a_scalar_has_one_element_and_a_huge_tensor_all_of_its_own() {
        assert_eq!(Shape::new(15, &[]).map(|shape| shape.bytes()), Some(2));
        assert_eq!(Shape::new(6, &[1 << 40, 3]).map(|shape| shape.bytes()), Some(12 << 40));
        assert_eq!((Shape::new(6, &[-1]), Shape::new(99, &[1])), (None, None));
    }
}
