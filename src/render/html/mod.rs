use crate::report::Report;

pub fn html(_: &[Report]) -> String {
    todo!()
}
