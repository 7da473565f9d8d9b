use crate::report::Report;

pub fn markdown(_: &[Report]) -> String {
    todo!()
}
