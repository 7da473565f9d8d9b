//! Memory by role and by part of the model.

use serde::Serialize;
use whyoom_report::Share;

use super::palette::role_colour;

#[derive(Serialize)]
pub struct Row<'a> {
    role: &'static str,
    colour: String,
    part: Option<&'a str>,
    tensor: Option<&'a str>,
    bytes: u64,
    to_come: u64,
}

/// There are none for a program that has no model.
pub fn rows(shares: &[Share]) -> Vec<Row<'_>> {
    Share::if_telling(shares).iter().map(row).collect()
}

fn row(share: &Share) -> Row<'_> {
    Row {
        role: share.role.words(),
        colour: role_colour(share.role),
        part: share.part.as_deref(),
        tensor: share.tensor.as_deref(),
        bytes: share.bytes,
        to_come: share.to_come_bytes,
    }
}
