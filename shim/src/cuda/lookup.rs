//! `cuGetProcAddress` and its kin: the client gets a wrapper round exactly the function that the driver chose.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;

use super::table::HOOKS;
use super::types::read;
use super::{SUCCESS, Status};
use crate::hook::{Call, Hook};
use crate::{loader, watch};

/// The newest CUDA whose headers the table is checked against. A later one may give an old name a new signature.
const NEWEST_CHECKED: c_int = 13059;

const PER_THREAD_STREAM: u64 = 2;

pub struct Offer {
    name: &'static str,
    versions: Range<c_int>,
    /// `None` where the function has one form for both kinds of default stream.
    per_thread: Option<bool>,
}

pub const fn offer(name: &'static str, versions: Range<c_int>) -> Offer {
    Offer { name, versions, per_thread: None }
}

impl Offer {
    pub const fn legacy_stream(self) -> Offer {
        Offer { per_thread: Some(false), ..self }
    }

    pub const fn per_thread_stream(self) -> Offer {
        Offer { per_thread: Some(true), ..self }
    }
}

pub fn per_thread_by_default(flags: u64) -> u64 {
    if flags == 0 { PER_THREAD_STREAM } else { flags }
}

pub fn answer(call: Call, name: *const c_char, out: *mut *mut c_void, version: Option<c_int>, flags: u64) -> Status {
    let status = (call.forward)();
    if status == SUCCESS && !name.is_null() {
        watch::protect(|| {
            let real = read(out).filter(|real| !real.is_null())? as usize;
            // SAFETY: the driver has just read it as a C string.
            let hook = hook_for(unsafe { CStr::from_ptr(name) }, real, version, flags)?;
            // SAFETY: the driver has just written there.
            unsafe { out.write(hook.wrap(real) as *mut c_void) };
            Some(())
        });
    }
    status
}

fn hook_for(name: &CStr, real: usize, version: Option<c_int>, flags: u64) -> Option<&'static Hook> {
    let offers = HOOKS.iter().filter_map(|&hook| Some((hook, hook.offer.as_ref()?)));
    let mut named = offers.filter(|(_, offer)| offer.name.as_bytes() == name.to_bytes());
    let per_thread = flags & PER_THREAD_STREAM != 0;
    let is_exported_as = |hook: &Hook| loader::each_module(|module| module.symbol(hook.name).filter(|&at| at == real));
    let (hook, _) = match version.filter(|&version| version <= NEWEST_CHECKED) {
        Some(version) => named
            .find(|(_, offer)| offer.versions.contains(&version) && offer.per_thread.is_none_or(|p| p == per_thread)),
        // An export's signature never changes, so its name vouches for the function.
        None => named.find(|(hook, _)| is_exported_as(hook).is_some()),
    }?;
    Some(hook)
}
