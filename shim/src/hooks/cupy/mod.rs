//! CuPy.

mod attach;
mod pool;

use std::ffi::CStr;

use whyoom_track::framework::Framework;

use crate::watch;

pub struct CuPyPool;

impl watch::Part for CuPyPool {
    fn on_import(&self, function: &CStr, address: usize) {
        attach::on_import(function, address);
    }

    fn is_opaque(&self, framework: Framework) -> bool {
        framework == Framework::CuPy && pool::is_unknown()
    }
}
