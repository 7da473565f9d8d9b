//! The path and the build id of each loaded module. They are never freed, so that a frame counts no references.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Mutex;

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_track::frames::Module;

use crate::base::locks::lock;
use crate::loader;

#[derive(Default)]
pub struct Names(Mutex<Known>);

#[derive(Default)]
struct Known {
    generation: u64,
    by_start: FxHashMap<usize, &'static Module>,
    /// A library that is loaded again and again takes room once.
    ever: FxHashSet<&'static Module>,
}

struct Listed {
    start: usize,
    /// The module's path, as the loader has it. `None` for the executable.
    name: Option<PathBuf>,
    build_id: Option<Vec<u8>>,
}

impl Names {
    /// For a module that stays loaded during the call.
    pub fn module_at(&self, start: usize) -> Option<&'static Module> {
        let generation = loader::generation();
        let mut known = lock(&self.0);
        if known.generation != generation {
            // No lock of ours may be held while the loader's is waited for.
            drop(known);
            let (generation, listed) = list();
            known = lock(&self.0);
            known.by_start = listed.into_iter().map(|listed| (listed.start, known.describe(listed))).collect();
            known.generation = generation;
        }
        known.by_start.get(&start).copied()
    }
}

fn list() -> (u64, Vec<Listed>) {
    let (mut generation, mut listed) = (0, Vec::new());
    loader::each_module(|loaded| {
        let name = (loaded.position != 0).then(|| OsStr::from_bytes(loaded.path().to_bytes()).into());
        listed.push(Listed { start: loaded.start(), name, build_id: loaded.build_id() });
        generation = loaded.generation();
        None::<()>
    });
    (generation, listed)
}

impl Known {
    /// Keeps the path that was worked out before, since a relative one depends on the working folder.
    fn describe(&mut self, Listed { start, name, build_id }: Listed) -> &'static Module {
        let is_same = |module: &&'static Module| {
            let is_its_path = |name: &PathBuf| match name.is_absolute() {
                true => module.path == *name,
                false => module.path.file_name() == name.file_name(),
            };
            module.build_id == build_id && name.as_ref().is_none_or(is_its_path)
        };
        if let Some(before) = self.by_start.get(&start).copied().filter(is_same) {
            return before;
        }
        let path = name.as_ref().map_or_else(std::env::current_exe, std::path::absolute);
        let module = Module { path: path.ok().or(name).unwrap_or_default(), build_id };
        self.ever.get(&module).copied().unwrap_or_else(|| {
            let module = Box::leak(Box::new(module));
            self.ever.insert(module);
            module
        })
    }
}
