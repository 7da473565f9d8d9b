//! Compares memory by role and by part of the model. One report may name a part by its path and another by its class, so
//! parts are set against each other only where their names can be.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyoom_report::{Role, Share};

use super::result::ShareChange;

/// What one GPU held in one run.
pub struct Held<'a> {
    pub device: u32,
    pub bytes: u64,
    pub shares: &'a [Share],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Counting {
    Live,
    /// With what the step had yet to add, where both steps were foreseen.
    WholeStep,
}

#[derive(Clone, Copy, Default)]
struct Amount<'a> {
    bytes: u64,
    tensor: Option<&'a str>,
}

type Parts<'a> = BTreeMap<Option<&'a str>, Amount<'a>>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Naming {
    Nameless,
    ByClass,
    ByPath,
}

/// The largest change comes first. A GPU is left out if either report does not divide its memory.
pub fn changes<'a>(sides: [Vec<Held<'a>>; 2], counting: Counting) -> Vec<ShareChange<'a>> {
    let is_known = |device: u32| {
        sides.iter().all(|side| {
            let held = side.iter().find(|held| held.device == device);
            match counting {
                Counting::Live => held.is_none_or(|held| held.bytes == 0 || !held.shares.is_empty()),
                Counting::WholeStep => held.is_some_and(|held| held.shares.iter().any(|it| it.to_come_bytes > 0)),
            }
        })
    };
    let mut roles: BTreeMap<(u32, Role), [Parts; 2]> = BTreeMap::new();
    for (index, side) in sides.iter().enumerate() {
        for held in side.iter().filter(|held| is_known(held.device)) {
            for share in held.shares {
                let to_come = if counting == Counting::WholeStep { share.to_come_bytes } else { 0 };
                let amount = Amount { bytes: share.bytes.saturating_add(to_come), tensor: share.tensor.as_deref() };
                if amount.bytes > 0 {
                    add(&mut roles.entry((held.device, share.role)).or_default()[index], share.part.as_deref(), amount);
                }
            }
        }
    }
    let mut changes: Vec<_> =
        roles.into_iter().flat_map(|((device, role), parts)| of_role(device, role, comparable(parts))).collect();
    changes.sort_by_key(|it| Reverse((it.before_bytes.abs_diff(it.after_bytes), it.after_bytes)));
    changes
}

/// Parts that stand together have no one shape.
fn add<'a>(parts: &mut Parts<'a>, part: Option<&'a str>, amount: Amount<'a>) {
    let sum = |sum: &mut Amount| *sum = Amount { bytes: sum.bytes.saturating_add(amount.bytes), tensor: None };
    parts.entry(part).and_modify(sum).or_insert(amount);
}

/// Takes the name off each part that the other run may have under another.
fn comparable(sides: [Parts; 2]) -> [Parts; 2] {
    let [before, after] = &sides;
    if before.is_empty() || after.is_empty() {
        return sides;
    }
    let is_named_alike = naming(before) == naming(after);
    let is_in_both = |part: &Option<&str>| before.contains_key(part) && after.contains_key(part);
    let may_be_renamed = sides.iter().all(|parts| !parts.keys().all(is_in_both));
    sides.each_ref().map(|parts| {
        let mut kept = Parts::new();
        for (part, &amount) in parts {
            add(&mut kept, part.filter(|_| is_named_alike && (is_in_both(part) || !may_be_renamed)), amount);
        }
        kept
    })
}

fn naming(parts: &Parts) -> Option<Naming> {
    let is_path =
        |name: &str| name.contains(['.', '[']) || name.trim_start_matches('_').starts_with(char::is_lowercase);
    let of = |part: &Option<&str>| match part {
        None => Naming::Nameless,
        Some(name) if is_path(name) => Naming::ByPath,
        Some(_) => Naming::ByClass,
    };
    parts.keys().map(of).max()
}

fn of_role(device: u32, role: Role, [before, after]: [Parts; 2]) -> Vec<ShareChange> {
    let parts = before.keys().chain(after.keys().filter(|part| !before.contains_key(part)));
    let change = |&part| {
        let [before, after] = [&before, &after].map(|parts| parts.get(&part).copied().unwrap_or_default());
        ShareChange {
            device,
            role,
            part,
            before_bytes: before.bytes,
            after_bytes: after.bytes,
            before_tensor: before.tensor,
            after_tensor: after.tensor,
        }
    };
    parts.map(change).collect()
}
