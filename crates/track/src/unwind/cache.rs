//! What is known of each call, by its address, in 1 MiB. A reader writes nothing and never waits.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};

use super::rule::Rule;
use crate::frames::Module;

const INDEX_BITS: u32 = 15;
const ENTRIES: usize = 1 << INDEX_BITS;
/// The entries in which one address may be.
const WAYS: usize = 4;
/// Calls in further modules are not cached.
const MODULES: usize = 4096;
const NO_MODULE: u32 = u32::MAX;

/// A time in which no module is unloaded, so that an address in one keeps its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub rule: Rule,
    /// `None` for a module whose frames are left out.
    pub module: Option<&'static Module>,
    pub offset: u64,
}

#[derive(Default)]
#[repr(align(32))]
struct Entry {
    /// The epoch, above a count of writes that is odd while one is under way.
    stamp: AtomicU64,
    address: AtomicUsize,
    rule: AtomicU64,
    module: AtomicU32,
    offset: AtomicU32,
}

pub struct Cache {
    entries: Box<[Entry; ENTRIES]>,
    modules: Box<[OnceLock<&'static Module>; MODULES]>,
}

impl Default for Cache {
    fn default() -> Cache {
        Cache { entries: on_heap(), modules: on_heap() }
    }
}

/// `Box::new` would build the array on the stack.
fn on_heap<T: Default, const COUNT: usize>() -> Box<[T; COUNT]> {
    let items: Box<[T]> = std::iter::repeat_with(T::default).take(COUNT).collect();
    items.try_into().ok().expect("that many were made")
}

#[inline]
fn is_settled_in(stamp: u64, epoch: Epoch) -> bool {
    stamp & 0xffff_ffff_0000_0001 == u64::from(epoch.0) << 32
}

impl Cache {
    #[inline]
    fn entry(&self, address: usize, way: usize) -> &Entry {
        &self.entries[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - INDEX_BITS)) ^ way]
    }

    #[inline(always)]
    pub fn get(&self, epoch: Epoch, address: usize) -> Option<Site> {
        for way in 0..WAYS {
            let entry = self.entry(address, way);
            let stamp = entry.stamp.load(Acquire);
            if entry.address.load(Relaxed) == address && is_settled_in(stamp, epoch) {
                let (rule, module) = (entry.rule.load(Relaxed), entry.module.load(Relaxed));
                let offset = entry.offset.load(Relaxed).into();
                fence(Acquire);
                if entry.stamp.load(Relaxed) != stamp || stamp == 0 {
                    return None;
                }
                let module = match self.modules.get(module as usize) {
                    Some(known) => Some(*known.get()?),
                    None => None,
                };
                return Some(Site { rule: Rule(rule), module, offset });
            }
        }
        None
    }

    /// May push another site out, and does nothing if another thread is writing to the same entry.
    pub fn put(&self, epoch: Epoch, address: usize, site: Site) {
        let module = site.module.map_or(Some(NO_MODULE), |module| self.number(module));
        let (Some(module), Ok(offset)) = (module, u32::try_from(site.offset)) else { return };
        let entry = self.victim(epoch, address);
        let stamp = entry.stamp.load(Relaxed) & !1;
        if entry.stamp.compare_exchange(stamp, stamp | 1, Acquire, Relaxed).is_ok() {
            fence(Release);
            entry.address.store(address, Relaxed);
            entry.rule.store(site.rule.0, Relaxed);
            entry.module.store(module, Relaxed);
            entry.offset.store(offset, Relaxed);
            entry.stamp.store(u64::from(epoch.0) << 32 | u64::from((stamp as u32).wrapping_add(2)), Release);
        }
    }

    /// An entry that is empty or out of date, or else the one that was written least often, so that they take turns.
    fn victim(&self, epoch: Epoch, address: usize) -> &Entry {
        let worth = |way: &usize| {
            let stamp = self.entry(address, *way).stamp.load(Relaxed);
            if is_settled_in(stamp & !1, epoch) { stamp as u32 } else { 0 }
        };
        self.entry(address, (0..WAYS).min_by_key(worth).unwrap_or(0))
    }

    fn number(&self, module: &'static Module) -> Option<u32> {
        let is_its = |known: &OnceLock<&'static Module>| std::ptr::eq(*known.get_or_init(|| module), module);
        self.modules.iter().position(is_its).map(|index| index as u32)
    }
}
