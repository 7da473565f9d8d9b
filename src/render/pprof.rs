use crate::report::Report;

pub fn pprof(_: &Report) -> Result<Vec<u8>, String> {
    todo!()
}
