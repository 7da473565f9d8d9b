//! JAX's CUDA plugin. It exports only `GetPjrtApi`, but its file keeps a symbol table. So when JAX asks for that table
//! of functions, and before any allocator exists, the allocators' vtables are found by name and given our rows.
//!
//! A slot is replaced only if it holds the very function that the symbol table gives for that row.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use whyoom_explain::probes::symbols;
use whyoom_track::chunk_map::Span;
use whyoom_track::frames::Module;
use whyoom_track::framework::Framework;

use super::bfc::{BFC, SOURCES};
use super::methods::{METHODS, Methods};
use super::plain::{DIRECT, PLAIN};
use super::plugins::{PLUGINS, Plugin, plugin_at};
use crate::base::guard;
use crate::base::safe_io::SafeIo;
use crate::hooks::pools::waiting::waiting;
use crate::loader::{self, Call, Hook, replace_word};

wrappers! { ENTRY:
    GetPjrtApi() -> usize => |call| get_api(call);
}

// The calls that may allocate on other threads
wrappers! { CALLS:
    _ZN4pjrt29PJRT_LoadedExecutable_ExecuteEP34PJRT_LoadedExecutable_Execute_Args(arguments: usize)
        -> usize => |call| waiting(Framework::Jax, call);
}

const BFC_VTABLE: &CStr = c"_ZTVN3tsl12BFCAllocatorE";
const OTHER_VTABLES: [&CStr; 5] = [
    c"_ZTVN15stream_executor18DeviceMemAllocatorE",
    c"_ZTVN15stream_executor23StreamExecutorAllocatorE",
    c"_ZTVN15stream_executor27GpuCudaMallocAsyncAllocatorE",
    c"_ZTVN15stream_executor29StreamExecutorMemoryAllocatorE",
    c"_ZTVN15stream_executor30StreamExecutorAddressAllocatorE",
];
const WORD: usize = size_of::<usize>();

fn get_api(call: Call<usize>) -> usize {
    let api = (call.forward)();
    if plugin_at(api).is_none() {
        guard::protect(|| attach(api));
    }
    api
}

fn attach(api: usize) -> Option<()> {
    let (module, base, addresses) = loader::each_module(|loaded| {
        let loaded = Some(loaded).filter(|loaded| loaded.contains(api))?;
        let path = PathBuf::from(OsStr::from_bytes(loaded.path().to_bytes()));
        let addresses = loaded.ranges().reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))?;
        Some((Module { path, build_id: loaded.build_id() }, loaded.base(), addresses))
    })?;
    let place = PLUGINS.iter().find(|place| place.get().is_none())?;
    (Framework::of_module(&module) == Some(Framework::Jax)).then_some(())?;

    let table = Table { base, symbols: read_symbols(&module).unwrap_or_default() };
    let slots = table.vtable(BFC_VTABLE).map(|(_, slots)| slots).unwrap_or_default();
    let in_vtable = |name| table.address(name).filter(|address| slots.contains(address));
    let [size, stats, memory] = METHODS.map(in_vtable);
    let is_whole = BFC.iter().all(|hook| in_vtable(hook.name).is_some());
    // SAFETY: each was found by its name, and is in the vtable. No class of the plugin's derives from that one.
    let methods =
        size.zip(stats).zip(memory).map(|((size, stats), memory)| unsafe { Methods::new([size, stats, memory]) });
    // A hook on allocation alone would see chunks that are never freed, so that one comes last.
    let is_hooked =
        |_: &Methods| is_whole && BFC.iter().rev().all(|hook| table.replace(table.vtable(BFC_VTABLE), hook));
    place.set(Plugin { addresses, methods: methods.filter(is_hooked) }).ok()?;

    for name in OTHER_VTABLES {
        [SOURCES, PLAIN, DIRECT].into_iter().flatten().for_each(|hook| _ = table.replace(table.vtable(name), hook));
    }
    // `PJRT_Api` begins with its size.
    let bytes = *words(api, WORD)?.1.first()?;
    CALLS.iter().for_each(|hook| _ = table.replace(words(api, bytes.min(4096)), hook));
    Some(())
}

fn read_symbols(module: &Module) -> Option<FxHashMap<&'static CStr, Span>> {
    let rows = [BFC, SOURCES, PLAIN, DIRECT, CALLS].into_iter().flatten().map(|hook| hook.name);
    let names: Vec<&CStr> = rows.chain(METHODS).chain(OTHER_VTABLES).chain([BFC_VTABLE]).collect();
    let _safe = SafeIo::begin();
    // SAFETY: the job has this file mapped already, and would not survive a change to it either.
    let file = unsafe { memmap2::Mmap::map(&File::open(&module.path).ok()?) }.ok()?;
    symbols::find(&file, module.build_id.as_deref(), &names)
}

/// Where some words begin, and what they hold.
type Words = (usize, Vec<usize>);

fn words(start: usize, bytes: usize) -> Option<Words> {
    Some((start, loader::each_module(|module| module.words(start, bytes / WORD))?))
}

struct Table {
    base: usize,
    symbols: FxHashMap<&'static CStr, Span>,
}

impl Table {
    fn address(&self, name: &CStr) -> Option<usize> {
        Some(self.base + self.symbols.get(name)?.start as usize)
    }

    fn vtable(&self, name: &CStr) -> Option<Words> {
        words(self.address(name)?, self.symbols.get(name)?.bytes as usize)
    }

    /// The linker may have given several functions one body, and then no slot can be told to be the row's.
    fn replace(&self, words: Option<Words>, hook: &Hook) -> bool {
        let Some(((start, words), real)) = words.zip(self.address(hook.name)) else { return false };
        let mut slots = (0..words.len()).filter(|&index| words[index] == real);
        let (Some(index), None, wrapper) = (slots.next(), slots.next(), hook.wrap(real)) else { return false };
        // SAFETY: the slot holds the row's function, and the wrapper has its signature and forwards to it.
        wrapper != real && unsafe { replace_word(start + index * WORD, wrapper) }
    }
}
