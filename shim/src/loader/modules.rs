//! The executable and the libraries that are loaded.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use libc::{Elf64_Phdr, PF_R, PF_W, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_GNU_RELRO, PT_LOAD, PT_NOTE, dl_phdr_info};
use whyoom_explain::probes::symbols::build_id;
use whyoom_track::unwind::{self, Rule, Segment};

use super::dlerror::keeping_dlerror;
use super::{elf, listing};
use crate::base::fork;

/// A module that cannot be unloaded while this is borrowed.
pub struct Loaded<'a> {
    info: &'a dl_phdr_info,
    /// Its place in the order of loading. The executable is 0.
    pub position: usize,
}

impl Loaded<'_> {
    /// Empty for the executable.
    pub fn path(&self) -> &CStr {
        // SAFETY: the loader's name for a module is a C string that lasts as long as the module.
        if self.info.dlpi_name.is_null() { c"" } else { unsafe { CStr::from_ptr(self.info.dlpi_name) } }
    }

    pub fn base(&self) -> usize {
        self.info.dlpi_addr as usize
    }

    /// Unlike the base, which is 0 for any module that lies where it was linked, no two modules share this.
    pub fn start(&self) -> usize {
        self.ranges().next().map_or(0, |range| range.start)
    }

    pub fn generation(&self) -> u64 {
        self.info.dlpi_adds.wrapping_add(self.info.dlpi_subs)
    }

    /// How many modules the process has unloaded.
    pub fn unloads(&self) -> u64 {
        self.info.dlpi_subs
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, &Elf64_Phdr)> {
        // SAFETY: the loader gives the program headers with their count.
        let headers = unsafe { std::slice::from_raw_parts(self.info.dlpi_phdr, self.info.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base().wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header)
        })
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.segments(PT_LOAD).map(|(range, _)| range)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.ranges().any(|range| range.contains(&address))
    }

    /// Whether the address is in a segment that was loaded writable.
    pub fn has_data_at(&self, address: usize) -> bool {
        self.segments(PT_LOAD).any(|(range, header)| range.contains(&address) && header.p_flags & PF_W != 0)
    }

    /// Whether the loader made this page read-only after relocating it. It leaves a last, partial page as it was.
    pub fn is_sealed(&self, page: Range<usize>) -> bool {
        self.segments(PT_GNU_RELRO).any(|(range, _)| range.start < page.end && page.end <= range.end)
    }

    /// Up to `most` words from an address, as far as its segment goes.
    pub fn words(&self, start: usize, most: usize) -> Option<Vec<usize>> {
        let is_readable =
            |(range, header): &(Range<usize>, &Elf64_Phdr)| range.contains(&start) && header.p_flags & PF_R != 0;
        let (range, _) =
            self.segments(PT_LOAD).find(is_readable).filter(|_| start.is_multiple_of(size_of::<usize>()))?;
        let count = most.min((range.end - start) / size_of::<usize>());
        // SAFETY: they are aligned, and lie in a segment that is loaded.
        Some(unsafe { std::slice::from_raw_parts(start as *const usize, count) }.to_vec())
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        self.notes().find_map(|(notes, alignment)| build_id(notes, alignment))
    }

    pub fn is_ours(&self) -> bool {
        self.contains(is_ours as *const () as usize)
    }

    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        let (dynamic, _) = self.segments(PT_DYNAMIC).next()?;
        // SAFETY: this is the module's dynamic section, and `self` keeps the module loaded.
        unsafe { elf::lookup(self.base(), dynamic.start as *const elf::Dynamic, name) }
    }

    /// How to unwind from an instruction of this module's.
    pub fn rule_at(&self, address: usize) -> Rule {
        let header = self.segments(PT_GNU_EH_FRAME).next();
        header.map_or(Rule::UNKNOWN, |(header, _)| unwind::rule_at(address, header.start, |at| self.constants_at(at)))
    }

    fn constants_at(&self, address: usize) -> Option<Segment<'_>> {
        let (range, header) = self.segments(PT_LOAD).find(|(range, _)| range.contains(&address))?;
        // SAFETY: the segment is loaded, readable and not written to.
        let bytes = || unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
        (header.p_flags & (PF_R | PF_W) == PF_R).then(|| Segment { start: range.start, bytes: bytes() })
    }

    /// Where the module's table has the symbol's value, and the rights that that page was loaded with.
    pub fn value_of_symbol(&self, name: &CStr) -> Option<(usize, u32)> {
        let (dynamic, _) = self.segments(PT_DYNAMIC).next()?;
        // SAFETY: as in `symbol`.
        let entry = unsafe { elf::entry(self.base(), dynamic.start as *const elf::Dynamic, name) }? as usize;
        let (_, header) = self.segments(PT_LOAD).find(|(range, _)| range.contains(&entry))?;
        Some((entry + std::mem::offset_of!(libc::Elf64_Sym, st_value), header.p_flags))
    }

    /// The words that the loader has bound to symbols, or will, each with what it holds now.
    pub fn bindings(&self) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: as in `symbol`.
        let words =
            |(dynamic, _): (Range<usize>, _)| unsafe { elf::bound_words(self.base(), dynamic.start as *const _) };
        // SAFETY: the loader has written there.
        self.segments(PT_DYNAMIC).flat_map(words).map(|word| (word, unsafe { (word as *const usize).read_unaligned() }))
    }

    /// The bytes of each note segment, with its alignment.
    fn notes(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let is_mapped =
            |note: &Range<usize>| self.ranges().any(|load| load.start <= note.start && note.end <= load.end);
        self.segments(PT_NOTE).filter(move |(range, _)| is_mapped(range)).map(|(range, header)| {
            // SAFETY: the range lies in a segment that is loaded.
            (unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) }, header.p_align)
        })
    }
}

/// Visits the modules in the order of loading until `visit` returns something. It runs under a lock of the loader's,
/// so it must neither call `dl*` nor panic.
pub fn each_module<T>(mut visit: impl FnMut(&Loaded) -> Option<T>) -> Option<T> {
    unsafe extern "C-unwind" fn callback(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: `step` is the closure that is passed below, and `info` is valid during the callback.
        unsafe { (*step.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info).into() }
    }
    let (mut found, mut position) = (None, 0);
    let mut step: &mut dyn FnMut(&dl_phdr_info) -> bool = &mut |info| {
        found = visit(&Loaded { info, position });
        position += 1;
        found.is_some()
    };
    let _no_fork = fork::hold_off();
    // SAFETY: the callback gets the pointer back with the type that it has here.
    unsafe { listing::list(callback, (&raw mut step).cast()) };
    found
}

/// Changes whenever a module is loaded or unloaded. Never 0.
pub fn generation() -> u64 {
    each_module(|module| Some(module.generation())).unwrap_or(1)
}

pub fn is_loaded(address: usize) -> bool {
    each_module(|module| module.contains(address).then_some(())).is_some()
}

pub fn is_ours(address: usize) -> bool {
    each_module(|module| module.is_ours().then(|| module.contains(address))).unwrap_or(false)
}

/// Reads symbols from the first module that `read` finds them in, and keeps that module loaded for good.
pub fn defining<T>(read: impl Fn(&Loaded) -> Option<T>) -> Option<T> {
    let (symbols, path) = each_module(|module| Some((read(module)?, module.path().to_owned())))?;
    // SAFETY: with RTLD_NOLOAD this only counts one more user of a module that is in use.
    let pin = || !unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null();
    (path.is_empty() || keeping_dlerror(pin)).then_some(symbols)
}
