//! Native frames, from libgcc's unwinder, as offsets in modules: an address means nothing once a library is unloaded.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use whyoom_core::stack::{Module, NativeFrame};

use crate::fork;
use crate::loader::{self, Loaded};
use crate::watch::lock;

const MOST_FRAMES: usize = 512;

struct Segment {
    range: Range<usize>,
    base: usize,
    /// `None` for the shim, whose frames are left out.
    module: Option<Arc<Module>>,
}

#[derive(Default)]
struct Map {
    generation: u64,
    /// By address.
    segments: Vec<Segment>,
}

#[derive(Default)]
pub struct Unwinder {
    map: Mutex<Arc<Map>>,
}

impl Unwinder {
    /// Gives the frames to `visit`, innermost first, until it returns false.
    pub fn walk(&self, mut visit: impl FnMut(NativeFrame) -> bool) {
        let map = self.map();
        let mut count = 0;
        let step = |frame: &backtrace::Frame| {
            let Some(call) = (frame.ip() as usize).checked_sub(1) else { return false };
            count += 1;
            let index = map.segments.partition_point(|segment| segment.range.end <= call);
            count <= MOST_FRAMES
                && match map.segments.get(index).filter(|segment| segment.range.contains(&call)) {
                    Some(Segment { module: None, .. }) => true,
                    Some(Segment { module, base, .. }) => {
                        visit(NativeFrame { module: module.clone(), offset: (call - base) as u64 })
                    }
                    None => visit(NativeFrame { module: None, offset: call as u64 }),
                }
        };
        let _no_fork = fork::hold_off();
        // SAFETY: libgcc's unwinder is thread-safe. The crate's own lock is for Windows, and a fork could inherit it held.
        unsafe { backtrace::trace_unsynchronized(step) };
    }

    fn map(&self) -> Arc<Map> {
        let (known, generation) = (lock(&self.map).clone(), loader::generation());
        if known.generation == generation {
            return known;
        }
        let mut segments = Vec::new();
        loader::each_module(|loaded| {
            let module = (!loaded.is_ours()).then(|| describe(loaded, &known));
            segments.extend(loaded.ranges().map(|range| Segment {
                range,
                base: loaded.base(),
                module: module.clone(),
            }));
            None::<()>
        });
        segments.sort_by_key(|segment| segment.range.start);
        let map = Arc::new(Map { generation, segments });
        *lock(&self.map) = map.clone();
        map
    }
}

/// Keeps the path that was worked out before, since a relative one depends on the working folder.
fn describe(loaded: &Loaded, known: &Map) -> Arc<Module> {
    let name = PathBuf::from(OsStr::from_bytes(loaded.path().to_bytes()));
    let build_id = loaded.build_id();
    let is_same = |module: &Arc<Module>| {
        module.build_id == build_id && (loaded.position == 0 || module.path.file_name() == name.file_name())
    };
    let before = known.segments.iter().find(|segment| segment.base == loaded.base()).and_then(|s| s.module.clone());
    before.filter(is_same).unwrap_or_else(|| {
        let path = if loaded.position == 0 { std::env::current_exe() } else { std::path::absolute(&name) };
        Arc::new(Module { path: path.unwrap_or(name), build_id })
    })
}
