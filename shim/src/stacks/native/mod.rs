//! Native frames, as offsets in modules: an address means nothing once a library is unloaded.

mod memory;
mod names;

use std::sync::OnceLock;

use whyoom_track::frames::NativeFrame;
use whyoom_track::unwind::{self, Cache, End, Epoch, Rule, Site};

use crate::base::{arch, fork};
use crate::loader;
use memory::StackReader;
use names::Names;

const MOST_FRAMES: usize = 512;

#[derive(Default)]
pub struct Unwinder {
    cache: OnceLock<Cache>,
    names: Names,
}

impl Unwinder {
    /// Gives the frames to `visit`, innermost first, until it returns false. The shim's own are left out.
    ///
    /// A call that is new to it makes it allocate and take the loader's lock.
    pub fn walk(&self, mut visit: impl FnMut(NativeFrame) -> bool) {
        let (cache, mut epoch) = (self.cache.get_or_init(Cache::default), loader::epoch());
        let (mut stack, mut count) = (StackReader::new(), 0);
        let step = |call: usize| {
            let site = match cache.get(epoch, call) {
                Some(site) => site,
                None => match self.learn(cache, &mut epoch, call) {
                    Some(site) => site,
                    // libgcc reads the code at an address that it has no rule for, and a wrong rule may have led here.
                    None => return memory::is_readable(call + 1).then_some(Rule::UNKNOWN),
                },
            };
            if site.module.is_none() {
                return Some(site.rule);
            }
            count += 1;
            (visit(NativeFrame { module: site.module, offset: site.offset }) && count < MOST_FRAMES)
                .then_some(site.rule)
        };
        if unwind::walk(arch::registers(), |address| stack.read(address), step) == End::Unknown {
            self.go_on_with_libgcc(cache, count, &mut visit);
        }
    }

    /// libgcc can only start from the innermost frame, so it passes those that have been visited.
    #[cold]
    fn go_on_with_libgcc(&self, cache: &Cache, visited: usize, visit: &mut dyn FnMut(NativeFrame) -> bool) {
        let (mut epoch, mut count) = (loader::epoch(), 0);
        let step = |frame: &backtrace::Frame| {
            let Some(call) = (frame.ip() as usize).checked_sub(1) else { return false };
            let frame = match cache.get(epoch, call).or_else(|| self.learn(cache, &mut epoch, call)) {
                Some(Site { module: None, .. }) => return true,
                Some(Site { module, offset, .. }) => NativeFrame { module, offset },
                None => NativeFrame { module: None, offset: call as u64 },
            };
            count += 1;
            count <= visited || (visit(frame) && count < MOST_FRAMES)
        };
        let _no_fork = fork::hold_off();
        // SAFETY: libgcc's unwinder is thread-safe. The crate's own lock is for Windows, and a fork could inherit it held.
        unsafe { backtrace::trace_unsynchronized(step) };
    }

    /// `None` for an address in no module. That is not cached, since one may be loaded there within the epoch.
    #[cold]
    #[inline(never)]
    fn learn(&self, cache: &Cache, epoch: &mut Epoch, call: usize) -> Option<Site> {
        *epoch = loader::exact_epoch();
        let (rule, start, base, is_ours) = loader::each_module(|loaded| {
            loaded.contains(call).then(|| (loaded.rule_at(call), loaded.start(), loaded.base(), loaded.is_ours()))
        })?;
        let module = if is_ours { None } else { Some(self.names.module_at(start)?) };
        let site = Site { rule, module, offset: call.wrapping_sub(base) as u64 };
        cache.put(*epoch, call, site);
        Some(site)
    }
}
