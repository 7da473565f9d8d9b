//! Memory over time, with its limits and what happened.

use serde::Serialize;
use whyoom_report::units::Bytes;
use whyoom_report::words::{self, limit_name};
use whyoom_report::{Device, MemoryKind, Report, Role, RoleBand, Trigger};

use super::palette::{Key, Palette, concerned, role_colour};

/// A site that never has one part in so many is too thin to see, and counts among the other sites.
const THINNEST_BAND: u64 = 100;

#[derive(Serialize)]
pub struct Chart<'a> {
    seconds: &'a [f64],
    total: &'a [u64],
    peak: &'a [u64],
    bands: Vec<Band<'a>>,
    /// The same memory by role. A program that has no model has none.
    roles: Vec<OfRole<'a>>,
    /// Lowest first, each with its name.
    limits: Vec<(u64, String)>,
    /// Oldest first.
    marks: Vec<Mark>,
}

#[derive(Serialize)]
struct Band<'a> {
    name: String,
    colour: usize,
    bytes: &'a [u64],
}

#[derive(Serialize)]
struct OfRole<'a> {
    name: &'static str,
    colour: String,
    bytes: &'a [u64],
}

#[derive(Serialize)]
struct Mark {
    seconds: f64,
    name: String,
    is_failure: bool,
}

impl<'a> Chart<'a> {
    pub fn of(
        report: &'a Report,
        key: Key,
        device: Option<&Device>,
        earlier: &[&Report],
        palette: &mut Palette<'a>,
    ) -> Option<Self> {
        let timeline = report.timelines.iter().find(|it| (it.memory, it.device) == key && it.seconds.len() > 1)?;
        let least = timeline.peak_bytes.iter().max().map_or(0, |most| most / THINNEST_BAND);
        let bands =
            timeline.sites.iter().filter(|band| band.bytes.iter().any(|&bytes| bytes > least)).filter_map(|band| {
                let (at, op) = (band.location.as_ref(), band.op.as_deref());
                Some(Band { name: words::place_and_op(at, op), colour: palette.colour(at, op)?, bytes: &band.bytes })
            });
        let reports = earlier.iter().copied().chain([report]);
        Some(Chart {
            seconds: &timeline.seconds,
            total: &timeline.total_bytes,
            peak: &timeline.peak_bytes,
            bands: bands.collect(),
            roles: roles(&timeline.roles),
            limits: limits(report, key, device),
            marks: reports.filter(|report| concerned(report) == Some(key)).filter_map(mark).collect(),
        })
    }
}

fn roles<'a>(bands: &'a [RoleBand]) -> Vec<OfRole<'a>> {
    let is_telling = bands.iter().any(|band| !matches!(band.role, Role::Other | Role::Workspace));
    let of_role = |it: &'a RoleBand| OfRole { name: it.role.words(), colour: role_colour(it.role), bytes: &it.bytes };
    bands.iter().filter(|_| is_telling).map(of_role).collect()
}

fn limits(report: &Report, key: Key, device: Option<&Device>) -> Vec<(u64, String)> {
    let host = report.host.as_ref().filter(|_| key.0 == MemoryKind::Host).and_then(|host| host.limit.as_ref());
    let pools = device.iter().flat_map(|device| &device.pools);
    // A pool may outgrow what it calls its limit.
    let pools = pools.filter(|pool| !pool.is_unpooled() && pool.limit_bytes >= pool.reserved_bytes);
    let mut limits: Vec<(u64, String)> = (host.map(|limit| (limit.bytes, limit_name(limit))).into_iter())
        .chain(device.and_then(|device| Some((device.total_bytes?, "the device's total".into()))))
        .chain(pools.filter_map(|pool| Some((pool.limit_bytes?, format!("the {} pool's limit", pool.name)))))
        .collect();
    limits.sort_by_key(|limit| limit.0);
    limits.dedup_by_key(|limit| limit.0);
    limits
}

fn mark(report: &Report) -> Option<Mark> {
    let name = match (&report.request, report.trigger) {
        (Some(request), _) => request.bytes.map_or("OOM".into(), |bytes| format!("OOM: {} wanted", Bytes(bytes))),
        (None, Trigger::Killed) => "last seen".into(),
        (None, Trigger::Growth | Trigger::Host | Trigger::Watermark) => "warning".into(),
        (None, _) => return None,
    };
    Some(Mark {
        seconds: report.seconds,
        name,
        is_failure: report.request.is_some() || report.trigger == Trigger::Killed,
    })
}
