//! Looks a symbol up in one loaded module, through its hash table.
//!
//! Unlike `dlsym` this takes no lock, allocates nothing, leaves `dlerror` alone and runs no constructor.

use std::ffi::{CStr, c_char};

use libc::Elf64_Sym;

use crate::base::arch;

const DT_PLTRELSZ: i64 = 2;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;

#[repr(C)]
pub struct Dynamic {
    tag: i64,
    value: usize,
}

/// # Safety
/// `dynamic` is the dynamic section of a module that is loaded at `base`, and that stays loaded during the call.
pub unsafe fn lookup(base: usize, dynamic: *const Dynamic, name: &CStr) -> Option<usize> {
    // SAFETY: the caller's promise.
    unsafe { entry(base, dynamic, name).map(|symbol| base.wrapping_add((*symbol).st_value as usize)) }
}

/// # Safety
/// As for `lookup`.
unsafe fn value(dynamic: *const Dynamic, wanted: i64) -> Option<usize> {
    // SAFETY: a dynamic section ends with an entry whose tag is 0.
    let entries = (0..).map(|index| unsafe { &*dynamic.add(index) });
    Some(entries.take_while(|entry| entry.tag != 0).find(|entry| entry.tag == wanted)?.value)
}

/// # Safety
/// As for `lookup`.
unsafe fn table(base: usize, dynamic: *const Dynamic, wanted: i64) -> Option<usize> {
    // SAFETY: the caller's promise.
    let value = unsafe { value(dynamic, wanted) }?;
    // The loader relocates these in place, except where the section is read-only.
    Some(if value < base { value + base } else { value })
}

/// The words in which the loader puts the addresses of symbols.
///
/// # Safety
/// As for `lookup`, while the result is in use.
pub unsafe fn bound_words(base: usize, dynamic: *const Dynamic) -> impl Iterator<Item = usize> {
    // SAFETY: the section gives each table with its size. An entry is a place, a symbol with a type, and an addend.
    let relocations = move |(start, size)| unsafe {
        Some(std::slice::from_raw_parts(table(base, dynamic, start)? as *const [usize; 3], value(dynamic, size)? / 24))
    };
    let all = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(relocations).flatten();
    all.filter(|[_, info, _]| arch::BINDINGS.contains(&(*info as u32))).map(move |[place, ..]| base + place)
}

/// # Safety
/// As for `lookup`.
pub unsafe fn entry(base: usize, dynamic: *const Dynamic, name: &CStr) -> Option<*const Elf64_Sym> {
    // SAFETY: the caller's promise.
    let table = |wanted| unsafe { table(base, dynamic, wanted) };
    let (symbols, strings) = (table(DT_SYMTAB)? as *const Elf64_Sym, table(DT_STRTAB)? as *const c_char);
    let defined = |index: usize| {
        // SAFETY: the index comes from the module's own hash table.
        let symbol = unsafe { &*symbols.add(index) };
        // SAFETY: both names end with a NUL, and the comparison stops at the first difference.
        let is_byte_equal = |(at, &byte)| unsafe { *strings.add(symbol.st_name as usize).add(at) } as u8 == byte;
        let is_match = name.to_bytes_with_nul().iter().enumerate().all(is_byte_equal);
        let is_plain = matches!(symbol.st_info & 15, STT_OBJECT | STT_FUNC) && symbol.st_shndx != 0;
        (is_match && is_plain).then_some(std::ptr::from_ref(symbol))
    };
    // SAFETY: the callers below keep within the table, by the sizes in its header.
    let word = |table: usize, index: usize| unsafe { *(table as *const u32).add(index) } as usize;
    match table(DT_GNU_HASH) {
        Some(hashes) => gnu_chain(|index| word(hashes, index), name).find_map(defined),
        None => table(DT_HASH).and_then(|hashes| sysv_chain(|index| word(hashes, index), name).find_map(defined)),
    }
}

/// The symbols in the name's bucket. The table has four words of header, a Bloom filter, the buckets and the chains.
fn gnu_chain(word: impl Fn(usize) -> usize, name: &CStr) -> impl Iterator<Item = usize> {
    let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    let (count, first_symbol, buckets) = (word(0), word(1), 4 + 2 * word(2));
    let first = (hash as usize).checked_rem(count).map(|bucket| word(buckets + bucket)).filter(|&index| index != 0);
    std::iter::successors(first, move |&index| {
        (word(buckets + count + index - first_symbol) & 1 == 0).then_some(index + 1)
    })
}

fn sysv_chain(word: impl Fn(usize) -> usize, name: &CStr) -> impl Iterator<Item = usize> {
    let hash = name.to_bytes().iter().fold(0u32, |hash, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    let count = word(0);
    let first = (hash as usize).checked_rem(count).map(|bucket| word(2 + bucket));
    std::iter::successors(first, move |&index| Some(word(2 + count + index))).take_while(|&index| index != 0)
}
