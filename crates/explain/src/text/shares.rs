//! Memory by role and by part of the model, as a table.

use whyoom_report::units::Bytes;
use whyoom_report::words::shorten;
use whyoom_report::{Share, put};

const LONGEST_NAME: usize = 56;

/// The largest of the shares, which come largest first, and one row for the rest. That makes `most` rows at most.
pub fn folded(shares: &[Share], most: usize) -> Vec<(String, Share)> {
    let whole = |share: &Share| share.bytes.saturating_add(share.to_come_bytes);
    let total = shares.iter().map(whole).fold(0, u64::saturating_add);
    let noticeable = shares.iter().take_while(|share| whole(share) >= total / 200).count();
    let shown = if shares.len() <= most.min(noticeable + 1) { shares.len() } else { noticeable.min(most.max(1) - 1) };
    let (shown, rest) = shares.split_at(shown);
    let sum = |bytes: fn(&Share) -> u64| rest.iter().map(bytes).fold(0, u64::saturating_add);
    let others = Share { bytes: sum(|it| it.bytes), to_come_bytes: sum(|it| it.to_come_bytes), ..Share::default() };
    let others = (!rest.is_empty()).then(|| ("the rest".to_owned(), others));
    shown.iter().map(|share| (share.name(), share.clone())).chain(others).collect()
}

/// With no heading. There is a second column if anything is to come.
pub fn rows(out: &mut String, shares: &[Share], most: usize, indent: usize) {
    let rows = folded(shares, most);
    let has_more_to_come = has_more_to_come(shares);
    let width = rows.iter().map(|(name, _)| shorten(name, LONGEST_NAME).chars().count()).max().unwrap_or(0);
    let amount = |bytes| if bytes == 0 { "-".into() } else { Bytes(bytes).to_string() };
    for (name, share) in &rows {
        let to_come = if has_more_to_come { format!(" {:>10}", amount(share.to_come_bytes)) } else { String::new() };
        let (name, tensor) = (shorten(name, LONGEST_NAME), shorten(share.tensor.as_deref().unwrap_or_default(), 40));
        let row = format!("{:indent$}{:>10}{to_come}  {name:width$}  {tensor}", "", amount(share.bytes));
        put!(out, "{}", row.trim_end());
    }
}

pub fn has_more_to_come(shares: &[Share]) -> bool {
    shares.iter().any(|share| share.to_come_bytes > 0)
}
