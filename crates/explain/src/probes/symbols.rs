//! Function names for native frames, and their files and lines where there is debug information.

use std::ffi::CStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, STT_FUNC, STT_GNU_IFUNC, Sym64};
use object::read::elf::{ElfFile64, NoteIterator, Sym};
use object::{NativeEndian, Object, ObjectSection, ReadCache};
use rustc_hash::FxHashMap;
use whyoom_report::Frame;
use whyoom_track::chunk_map::Span;
use whyoom_track::frames::{Module, NativeFrame};

/// Remembers its answers, so that a later report reads only the files that it has new frames in.
#[derive(Default)]
pub struct Symbols {
    known: FxHashMap<NativeFrame, Vec<Frame>>,
    /// A larger file gives names, and no lines.
    pub largest_debug_file: Option<u64>,
}

impl Symbols {
    pub fn within(largest_debug_file: u64) -> Symbols {
        Symbols { largest_debug_file: Some(largest_debug_file), ..Symbols::default() }
    }

    /// Looks all the frames up, reading each module once: PyTorch's symbol tables have half a million entries.
    pub fn prepare<'a>(&mut self, frames: impl Iterator<Item = &'a NativeFrame>) {
        let mut wanted: FxHashMap<&'static Module, Vec<u64>> = FxHashMap::default();
        for frame in frames.filter(|frame| !self.known.contains_key(frame)) {
            if let Some(module) = frame.module {
                wanted.entry(module).or_default().push(frame.offset);
            }
        }
        for (module, mut offsets) in wanted {
            offsets.sort_unstable();
            offsets.dedup();
            let found = read(module, &offsets, self.largest_debug_file)
                .unwrap_or_else(|| vec![vec![Frame::default()]; offsets.len()]);
            for (offset, mut frames) in offsets.into_iter().zip(found) {
                for frame in &mut frames {
                    (frame.module, frame.offset) = (Some(module.path.display().to_string()), Some(offset));
                }
                self.known.insert(NativeFrame { module: Some(module), offset }, frames);
            }
        }
    }

    /// The function at a prepared frame, after those that are inlined into it.
    pub fn frames(&self, frame: &NativeFrame) -> Vec<Frame> {
        let unnamed = || vec![Frame { offset: Some(frame.offset), ..Frame::default() }];
        self.known.get(frame).cloned().unwrap_or_else(unnamed)
    }
}

/// Finds symbols by name in an ELF file's full table, unless the file has been rebuilt since it was loaded.
pub fn find<'a>(file: &[u8], build_id: Option<&[u8]>, names: &[&'a CStr]) -> Option<FxHashMap<&'a CStr, Span>> {
    let file = ElfFile64::<NativeEndian>::parse(file).ok()?;
    if file.build_id().ok()? != build_id {
        return None;
    }
    let (table, endian) = (file.elf_symbol_table(), file.endian());
    let strings = file.section_by_index(table.string_section()).ok()?.data().ok()?;
    // There may be a million, with long names. Comparing in place spares finding the end of each.
    let named = |symbol: &Sym64<NativeEndian>| {
        let text = strings.get(symbol.st_name.get(endian) as usize..)?;
        let is_named = |name: &&&CStr| text.get(name.count_bytes()) == Some(&0) && text.starts_with(name.to_bytes());
        Some((
            *names.iter().find(is_named)?,
            Span { start: symbol.st_value.get(endian), bytes: symbol.st_size.get(endian) },
        ))
    };
    Some(table.symbols().iter().filter_map(named).collect())
}

fn read(module: &Module, offsets: &[u64], largest_debug_file: Option<u64>) -> Option<Vec<Vec<Frame>>> {
    // A path from a stored state may be anything by now, and to open a pipe would block.
    let cache = ReadCache::new(module.path.is_file().then(|| File::open(&module.path))?.ok()?);
    let file = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
    // A file that was rebuilt while the job ran would give wrong names.
    if module.build_id.is_some() && file.build_id().ok()? != module.build_id.as_deref() {
        return None;
    }
    let mut names = vec![None; offsets.len()];
    // Only a symbol that covers the address counts. In a stripped library the nearest one is some other function.
    for table in [file.elf_dynamic_symbol_table(), file.elf_symbol_table()] {
        for symbol in table.symbols().iter().filter(|symbol| matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC)) {
            let (start, bytes) = (symbol.st_value(NativeEndian), symbol.st_size(NativeEndian));
            let first = offsets.partition_point(|&offset| offset < start);
            for index in (first..offsets.len()).take_while(|&index| offsets[index] - start < bytes) {
                let name = || str::from_utf8(table.symbol_name(NativeEndian, symbol).ok()?).ok();
                names[index] = names[index].or_else(name);
            }
        }
    }
    let debug_file = match file.has_debug_symbols() {
        _ if is_under_every_job(module.name()) => None,
        true => Some(module.path.clone()),
        false => separate_debug_file(module),
    };
    let fits = |path: &PathBuf| largest_debug_file.is_none_or(|most| path.metadata().is_ok_and(|it| it.len() <= most));
    let debug = debug_file.filter(fits).and_then(|path| addr2line::Loader::new(path).ok());
    let describe = |(&offset, name): (&u64, Option<&str>)| {
        let mut frames = debug.as_ref().map(|debug| inlined_frames(debug, offset)).unwrap_or_default();
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_none()) {
            outermost.function = name.map(demangle);
        }
        frames
    };
    Some(offsets.iter().zip(names).map(describe).collect())
}

/// The C library and CPython. Their lines explain nothing, and to read them is a seventh of a large report.
fn is_under_every_job(module_name: &str) -> bool {
    let version = module_name.trim_start_matches("lib").strip_prefix("python");
    module_name.starts_with("libc.so") || version.is_some_and(|version| version.starts_with("3."))
}

/// The build id in a loaded module's note segment.
pub fn build_id(segment: &[u8], alignment: u64) -> Option<Vec<u8>> {
    let endian = NativeEndian;
    let notes = NoteIterator::<FileHeader64<NativeEndian>>::new(endian, alignment, segment).ok()?;
    let id =
        notes.map_while(Result::ok).find(|note| note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID);
    id.map(|note| note.desc().to_vec())
}

fn separate_debug_file(module: &Module) -> Option<PathBuf> {
    let id: String = module.build_id.as_ref()?.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(Path::new("/usr/lib/debug/.build-id").join(id.get(..2)?).join(format!("{}.debug", &id[2..])))
}

fn inlined_frames(debug: &addr2line::Loader, offset: u64) -> Vec<Frame> {
    let mut frames = Vec::new();
    let Ok(mut found) = debug.find_frames(offset) else { return frames };
    while let Ok(Some(frame)) = found.next() {
        frames.push(Frame {
            function: frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?))),
            file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
            line: frame.location.and_then(|location| location.line),
            ..Frame::default()
        });
    }
    frames
}

/// C++ names lose their parameter lists, which in PyTorch run to thousands of characters.
pub fn demangle(name: &str) -> String {
    let is_rust = name.starts_with("_R") || (name.ends_with('E') && name.contains("17h"));
    if is_rust && let Ok(symbol) = rustc_demangle::try_demangle(name) {
        return format!("{symbol:#}");
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()).unwrap_or_else(|| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_c_cpp_and_rust_are_readable() {
        assert_eq!(demangle("f"), "f");
        assert_eq!(
            demangle("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"),
            "c10::reportMemoryUsageToProfiler"
        );
        assert_eq!(
            demangle("_ZN4core3ops8function6FnOnce9call_once17h0123456789abcdefE"),
            "core::ops::function::FnOnce::call_once"
        );
    }
}
