use crate::report::Report;

pub fn pytorch(_: &Report) -> Result<Vec<u8>, String> {
    todo!()
}
