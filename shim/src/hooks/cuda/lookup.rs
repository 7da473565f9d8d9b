//! `cuGetProcAddress` and its kin: the client gets a wrapper round exactly the function that the driver chose.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::types::read;
use crate::base::guard;
use crate::loader::{self, Call, Hook};
use crate::watch::driver::{SUCCESS, Status};

/// The newest CUDA whose headers the table is checked against. A later one may give an old name a new signature.
const NEWEST_CHECKED: c_int = 13059;

const PER_THREAD_STREAM: u64 = 2;

pub fn per_thread_by_default(flags: u64) -> u64 {
    if flags == 0 { PER_THREAD_STREAM } else { flags }
}

pub fn answer(
    call: Call,
    hooks: &[&'static Hook],
    name: *const c_char,
    out: *mut *mut c_void,
    version: Option<c_int>,
    flags: u64,
) -> Status {
    let status = (call.forward)();
    if status == SUCCESS && !name.is_null() {
        guard::protect(|| {
            let real = read(out).filter(|real| !real.is_null())? as usize;
            // SAFETY: the driver has just read it as a C string.
            let hook = hook_for(hooks, unsafe { CStr::from_ptr(name) }, real, version, flags)?;
            // SAFETY: the driver has just written there.
            unsafe { out.write(hook.wrap(real) as *mut c_void) };
            Some(())
        });
    }
    status
}

fn hook_for(
    hooks: &[&'static Hook],
    name: &CStr,
    real: usize,
    version: Option<c_int>,
    flags: u64,
) -> Option<&'static Hook> {
    let offers = hooks.iter().filter_map(|&hook| Some((hook, hook.offer.as_ref()?)));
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
