//! Live memory by stack, as a gzipped `perftools.profiles.Profile`.
//!
//! Each kind of memory has its own pair of sample types, since a sum of a GPU's bytes and the host's would mean nothing.

use std::collections::BTreeSet;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use whyoom_explain::text::headline;
use whyoom_report::words::{self, printable};
use whyoom_report::{MemoryKind, Report, Site};

use super::calls::{self, Call};

/// For the bytes of a report on host RAM that none of its sites has.
const NOT_LISTED: &str = "(smaller sites)";

pub fn pprof(report: &Report) -> Result<Vec<u8>, String> {
    let concerned = match &report.request {
        Some(request) => request.memory,
        None if report.host.is_some() => MemoryKind::Host,
        None => MemoryKind::Device,
    };
    let rest = not_listed(report);
    let sites = || report.sites.iter().chain(&rest);
    let kinds: BTreeSet<MemoryKind> = sites().map(|site| site.memory).chain([concerned]).collect();
    let mut builder = Builder::new(kinds.into_iter().collect());
    for site in &report.sites {
        builder.add_site(report, site);
    }
    for site in &rest {
        builder.add_sample(site, [Call::named(NOT_LISTED)], 0, site.bytes);
    }
    builder.profile.default_sample_type = builder.text(&format!("{}_space", name(concerned)));
    builder.profile.time_nanos = report.unix_time_ms.saturating_mul(1_000_000);
    let estimate = report.host.as_ref().map(|_| "Figures for host RAM are estimates from samples.".into());
    let comments = [headline(report)].into_iter().chain(estimate).chain(report.notes.iter().cloned());
    builder.profile.comment = comments.map(|comment| builder.text(&comment)).collect();
    // The frames have their names already, so pprof has no binary to look for.
    builder.profile.mapping.push(Mapping { id: 1, has_functions: true, has_filenames: true, has_line_numbers: true });
    let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
    let written = zipped.write_all(&builder.profile.encode_to_vec()).and_then(|()| zipped.finish());
    written.map_err(|error| format!("cannot compress the profile: {error}"))
}

fn name(kind: MemoryKind) -> String {
    words::memory(kind, None).to_lowercase()
}

/// What makes the totals true in a report that has only its largest sites.
fn not_listed(report: &Report) -> Vec<Site> {
    let Some(host) = &report.host else { return Vec::new() };
    let on_devices = report.devices.iter().map(|device| {
        let in_use = device.in_use_bytes();
        (MemoryKind::Device, Some(device.index), in_use)
    });
    let on_host = [(MemoryKind::Host, None, host.estimated_bytes), (MemoryKind::Pinned, None, host.pinned_bytes)];
    let rest = on_devices.chain(on_host).map(|(memory, device, total)| {
        let listed = report.sites.iter().filter(|site| (site.memory, site.device) == (memory, device));
        Site { memory, device, bytes: total.saturating_sub(listed.map(|site| site.bytes).sum()), ..Site::default() }
    });
    rest.filter(|site| site.bytes > 0).collect()
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    kinds: Vec<MemoryKind>,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<Call, u64>,
}

impl Builder {
    fn new(kinds: Vec<MemoryKind>) -> Builder {
        let mut builder = Builder::default();
        builder.text("");
        for &kind in &kinds {
            for (what, unit) in [("objects", "count"), ("space", "bytes")] {
                let (name, unit) = (builder.text(&format!("{}_{what}", name(kind))), builder.text(unit));
                builder.profile.sample_type.push(ValueType { name, unit });
            }
        }
        Builder { kinds, ..builder }
    }

    fn text(&mut self, text: &str) -> u64 {
        let table = &mut self.profile.string_table;
        *self.strings.entry(text.into()).or_insert_with(|| {
            table.push(printable(text).into());
            table.len() as u64 - 1
        })
    }

    fn location(&mut self, call: Call) -> u64 {
        if let Some(&id) = self.locations.get(&call) {
            return id;
        }
        let (name, filename) = (self.text(&call.function), self.text(&call.file));
        let Profile { function: functions, location: locations, .. } = &mut self.profile;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, filename });
            functions.len() as u64
        });
        let id = locations.len() as u64 + 1;
        locations.push(Location { id, mapping_id: 1, line: vec![Line { function_id, line: call.line }] });
        self.locations.insert(call, id);
        id
    }

    fn add_site(&mut self, report: &Report, site: &Site) {
        let (mut count, mut bytes) = (site.count, site.bytes);
        for share in &site.stacks {
            self.add_sample(site, calls::of_stack(report, share.stack), share.count, share.bytes);
            (count, bytes) = (count.saturating_sub(share.count), bytes.saturating_sub(share.bytes));
        }
        // Of its smaller stacks, a report on host RAM knows only the line.
        if bytes > 0 {
            self.add_sample(site, [site.location.as_ref().map_or(Call::named(NOT_LISTED), Call::of)], count, bytes);
        }
    }

    fn add_sample(&mut self, site: &Site, calls: impl IntoIterator<Item = Call>, count: u64, bytes: u64) {
        let location_id = calls.into_iter().map(|call| self.location(call)).collect();
        let value = self.kinds.iter().flat_map(|&kind| if kind == site.memory { [count, bytes] } else { [0, 0] });
        let value = value.collect();
        let labels = [
            ("memory", Some(words::memory(site.memory, site.device))),
            ("site", site.location.as_ref().map(|location| words::place(Some(location)))),
            ("library", site.library.clone()),
            ("tensor", site.tensor.clone()),
        ];
        let label = |(key, text): (_, Option<String>)| Some(Label { text: self.text(&text?), key: self.text(key) });
        let label = labels.into_iter().filter_map(label).collect();
        self.profile.sample.push(Sample { location_id, value, label });
    }
}

// The fields of pprof's profile.proto that are used. A string is an index into `string_table`.

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

/// With no system name, pprof leaves `<module>` as it is, and does not take it for a C++ template.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}
