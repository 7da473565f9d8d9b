//! Questions to the kernel and to the C library's allocator.

use std::ffi::{CStr, c_int};
use std::{mem, ptr};

use whyoom_report::Space;

use crate::loader;

const PAGE: usize = 4096;
const SHARED_MEMORY: &CStr = c"/dev/shm";

pub struct Usage {
    /// With the peak added in pages, since one fault may bring a huge page.
    pub faults: u64,
    pub cpu_seconds: f64,
}

pub fn usage() -> Usage {
    // SAFETY: all zeros is a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let faults = (usage.ru_minflt + usage.ru_maxrss / 4) as u64;
    Usage { faults, cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime) }
}

pub fn address_space_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// `None` if it has no limit.
pub fn shared_memory() -> Option<Space> {
    // SAFETY: all zeros is a valid `statfs`, which the call fills in.
    let about = unsafe {
        let mut about: libc::statfs = mem::zeroed();
        (libc::statfs(SHARED_MEMORY.as_ptr(), &mut about) == 0 && about.f_blocks > 0).then_some(about)?
    };
    let bytes = |blocks: u64| blocks.saturating_mul(about.f_bsize as u64);
    Some(Space { bytes: bytes(about.f_blocks), used_bytes: bytes(about.f_blocks.saturating_sub(about.f_bavail)) })
}

/// The bytes that the file has in `/dev/shm`. `None` if it is somewhere else.
pub fn allocated_in_shared_memory(file: c_int) -> Option<u64> {
    // SAFETY: all zeros is a valid `stat`, which each call fills in.
    unsafe {
        let (mut about, mut folder): (libc::stat, libc::stat) = mem::zeroed();
        let is_file = libc::fstat(file, &mut about) == 0 && about.st_mode & libc::S_IFMT == libc::S_IFREG;
        let is_there = is_file && libc::stat(SHARED_MEMORY.as_ptr(), &mut folder) == 0 && about.st_dev == folder.st_dev;
        is_there.then_some(about.st_blocks as u64 * 512)
    }
}

/// The share of a range that is resident. One of more than 1 GiB is judged by windows that are spread over it.
pub fn resident_share(address: usize, bytes: u64) -> f32 {
    const WINDOWS: usize = 64;
    const WINDOW_PAGES: usize = 4096;
    let (first, pages) = (address / PAGE, (address % PAGE + bytes as usize).div_ceil(PAGE));
    let step = pages.div_ceil(WINDOWS).max(WINDOW_PAGES);
    let (mut flags, mut resident, mut seen) = (vec![0u8; WINDOW_PAGES.min(pages)], 0, 0);
    for start in (0..pages).step_by(step) {
        let part = step.min(pages - start);
        let (length, start) = (part.min(WINDOW_PAGES), first + start + part.saturating_sub(WINDOW_PAGES) / 2);
        // SAFETY: it reads no memory, and writes a byte for each page. If the range has been unmapped, it fails.
        if unsafe { libc::mincore((start * PAGE) as *mut _, length * PAGE, flags.as_mut_ptr()) } == 0 {
            resident += flags[..length].iter().filter(|&flag| flag & 1 == 1).count();
        }
        seen += length;
    }
    resident as f32 / seen.max(1) as f32
}

/// What glibc's heap holds free.
pub fn free_in_glibc() -> Option<u64> {
    let found = loader::each_module(|module| module.symbol(c"gnu_get_libc_version").and(module.symbol(c"mallinfo2")));
    let Some(function) = found else { return address_space_limit().is_none().then(free_by_malloc_info)? };
    // SAFETY: it is glibc's function of that name.
    let mallinfo2 = unsafe { mem::transmute::<usize, extern "C" fn() -> libc::mallinfo2>(function) };
    Some(mallinfo2().fordblks as u64)
}

/// Before glibc 2.33, whose `mallinfo` wraps at 4 GiB. The stream costs this thread an arena.
fn free_by_malloc_info() -> Option<u64> {
    let (mut text, mut length) = (ptr::null_mut(), 0);
    // SAFETY: the stream is closed before its text is read, and the text is then ours to free.
    let xml = unsafe {
        let stream = libc::open_memstream(&mut text, &mut length);
        if stream.is_null() {
            return None;
        }
        libc::malloc_info(0, stream);
        libc::fclose(stream);
        let xml = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        libc::free(text.cast());
        xml?
    };
    // The sums over all the arenas come last.
    let total = |kind: &str| xml.rsplit_once(kind)?.1.split_once("size=\"")?.1.split_once('"')?.0.parse::<u64>().ok();
    Some(total("<total type=\"fast\"").unwrap_or(0) + total("<total type=\"rest\"")?)
}
