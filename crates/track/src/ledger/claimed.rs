//! Addresses that were lately found to be their pool's, so that most chunks need no search among the regions.

use std::ops::Range;

use super::event::PoolKind;

const PLACES: usize = 256;
/// PyTorch's smallest region.
const BYTES_FOR_A_PLACE: u64 = 2 << 20;

#[derive(Clone)]
struct Claim {
    addresses: Range<u64>,
    pool: PoolKind,
    generation: u64,
}

#[derive(Default)]
pub struct Claimed {
    places: Vec<Option<Claim>>,
    generation: u64,
}

impl Claimed {
    #[inline]
    pub fn has(&self, pool: PoolKind, address: u64) -> bool {
        let claim = self.places.get(place(address)).and_then(Option::as_ref);
        claim.is_some_and(|it| it.generation == self.generation && it.pool == pool && it.addresses.contains(&address))
    }

    /// `addresses` are those around `address` of which the same is true.
    pub fn note(&mut self, pool: PoolKind, address: u64, addresses: Range<u64>) {
        self.places.resize(PLACES, None);
        self.places[place(address)] = Some(Claim { addresses, pool, generation: self.generation });
    }

    /// For every change to the regions or the mappings.
    pub fn forget(&mut self) {
        self.generation += 1;
    }
}

fn place(address: u64) -> usize {
    (address / BYTES_FOR_A_PLACE) as usize % PLACES
}
