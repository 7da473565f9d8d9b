//! A hash map from addresses, for the chunks. The place that was freed last is used next, and so is in cache.
//!
//! With `hashbrown` and `slab` in its place, the benchmark gives 133 to 140 bytes for a live chunk against 117, since their
//! tables are copied as they grow, and about 70 more instructions for each chunk.

/// Entries come in blocks, so that growing copies none.
const BLOCK: usize = 256;
const END: u32 = u32::MAX;

/// The fields lie in this order so that a search reads one cache line of an entry.
#[repr(C)]
struct Entry<T> {
    address: u64,
    /// The next with this hash, or the next that is vacant.
    next: u32,
    value: Option<T>,
}

pub struct AddressMap<T> {
    /// The first entry for each hash. There is a power of two of them, and at least twice as many as entries.
    heads: Vec<u32>,
    blocks: Vec<Box<[Entry<T>; BLOCK]>>,
    vacant: u32,
}

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        AddressMap { heads: vec![END], blocks: Vec::new(), vacant: END }
    }
}

impl<T> AddressMap<T> {
    #[inline]
    pub fn get(&self, address: u64) -> Option<&T> {
        self.entry(self.find(address)?.1).value.as_ref()
    }

    pub fn get_mut(&mut self, address: u64) -> Option<&mut T> {
        self.entry_mut(self.find(address)?.1).value.as_mut()
    }

    /// Returns the value that the address had.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, value: T) -> Option<T> {
        if let Some((_, index)) = self.find(address) {
            return self.entry_mut(index).value.replace(value);
        }
        if self.vacant == END {
            self.grow();
        }
        let (index, hash) = (self.vacant, self.hash(address));
        let next = std::mem::replace(&mut self.heads[hash], index);
        self.vacant = std::mem::replace(self.entry_mut(index), Entry { address, next, value: Some(value) }).next;
        None
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<T> {
        let ((before, index), hash) = (self.find(address)?, self.hash(address));
        let vacant = std::mem::replace(&mut self.vacant, index);
        let next = std::mem::replace(&mut self.entry_mut(index).next, vacant);
        match before {
            END => self.heads[hash] = next,
            _ => self.entry_mut(before).next = next,
        }
        self.entry_mut(index).value.take()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let entries = self.blocks.iter().flat_map(|block| block.iter());
        entries.filter_map(|entry| Some((entry.address, entry.value.as_ref()?)))
    }

    fn hash(&self, address: u64) -> usize {
        ((u128::from(address.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * self.heads.len() as u128) >> 64) as usize
    }

    fn entry(&self, index: u32) -> &Entry<T> {
        &self.blocks[index as usize / BLOCK][index as usize % BLOCK]
    }

    fn entry_mut(&mut self, index: u32) -> &mut Entry<T> {
        &mut self.blocks[index as usize / BLOCK][index as usize % BLOCK]
    }

    /// The entry before the one with this address, and that one.
    #[inline(always)]
    fn find(&self, address: u64) -> Option<(u32, u32)> {
        let (mut before, mut index) = (END, self.heads[self.hash(address)]);
        while index != END && self.entry(index).address != address {
            (before, index) = (index, self.entry(index).next);
        }
        (index != END).then_some((before, index))
    }

    /// Every entry is in use.
    #[cold]
    fn grow(&mut self) {
        let used = self.blocks.len() * BLOCK;
        if self.heads.len() < 2 * (used + BLOCK) {
            let count = (2 * (used + BLOCK)).next_power_of_two();
            // It may be too large for the shim's reserve. A panic only ends the watching, where a failed `resize` aborts.
            self.heads.clear();
            self.heads.try_reserve_exact(count).expect("there is no memory for the table of chunks");
            self.heads.resize(count, END);
            for index in 0..used as u32 {
                let hash = self.hash(self.entry(index).address);
                self.entry_mut(index).next = std::mem::replace(&mut self.heads[hash], index);
            }
        }
        // Made on the heap, since the job's thread may have little stack.
        let nexts = (used as u32 + 1..(used + BLOCK) as u32).chain([END]);
        let block: Box<[Entry<T>]> = nexts.map(|next| Entry { address: 0, next, value: None }).collect();
        self.blocks.extend(block.try_into().ok());
        self.vacant = used as u32;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn it_holds_what_a_map_of_stds_does(numbers in prop::collection::vec(0..2000u64, 0..4000)) {
            let (mut map, mut model) = (AddressMap::default(), BTreeMap::new());
            for (turn, address) in numbers.into_iter().map(|number| number * 512).enumerate() {
                prop_assert_eq!(map.get(address), model.get(&address));
                match turn % 3 {
                    0 => prop_assert_eq!(map.remove(address), model.remove(&address)),
                    _ => prop_assert_eq!(map.insert(address, turn), model.insert(address, turn)),
                }
            }
            prop_assert_eq!(map.iter().map(|(address, &turn)| (address, turn)).collect::<BTreeMap<_, _>>(), model);
        }
    }
}
