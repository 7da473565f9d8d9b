//! One answer for a run of many processes: the one that failed first, the others by what ails them, and the GPUs.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use whyoom_explain::text::{findings, headline, log, summary};
use whyoom_report::put;
use whyoom_report::units::Bytes;
use whyoom_report::words::{self, counted, place_and_op, shorten};
use whyoom_report::{Cause, MemoryKind, Report, Trigger};

use crate::job::{self, Fate, Gpu, Participant, Run, Tenant};

/// The most that a summary lists of groups, of GPUs, of the processes on one GPU, and of earlier runs.
const MOST_IN_BRIEF: usize = 8;
/// The most other reports that are named under one first screen.
const MOST_AT_A_GLANCE: usize = 3;

/// The latest run in full, or every log where no run had more than one process.
pub fn job(reports: &[Report]) -> String {
    draw(reports, log, usize::MAX)
}

/// As `job`, with first screens in place of logs and with short lists.
pub fn job_in_brief(reports: &[Report]) -> String {
    draw(reports, summary, MOST_IN_BRIEF)
}

/// One first screen, that of the latest run, and how to get the rest.
pub fn job_at_a_glance(reports: &[Report]) -> String {
    let runs = job::runs(reports);
    let Some(lead) = runs.last().filter(|_| !is_folded(&runs)).map(Run::lead) else {
        return job_in_brief(reports) + "--format text shows the lists in full.\n";
    };
    let mut out = summary(lead.report);
    if let Some(file) = file_of(lead.report) {
        put!(out, "Full report: {file}");
    }
    if reports.len() > 1 {
        words::heading(&mut out, "Other reports, latest first");
        let others = reports.iter().enumerate().rev().filter(|&(index, _)| index != lead.index);
        for (_, report) in others.take(MOST_AT_A_GLANCE) {
            put!(out, "{}", shorten(headline(report).trim_start_matches("whyoom: "), 118));
        }
        and_more(&mut out, reports.len() - 1, MOST_AT_A_GLANCE);
        put!(out);
    }
    put!(
        out,
        "This is the first screen. --format text shows everything, and --format html -o FILE makes a page with charts."
    );
    out
}

/// The reports whose chunks these show.
pub fn shown_of_job(reports: &[Report]) -> Vec<usize> {
    let runs = job::runs(reports);
    runs.last().filter(|_| is_folded(&runs)).map_or((0..reports.len()).collect(), |run| vec![run.lead().index])
}

fn is_folded(runs: &[Run]) -> bool {
    runs.iter().any(|run| run.members.len() > 1)
}

fn draw(reports: &[Report], one: fn(&Report) -> String, most: usize) -> String {
    let runs = job::runs(reports);
    let Some((run, earlier)) = runs.split_last().filter(|_| is_folded(&runs)) else {
        return reports.iter().map(one).collect::<Vec<_>>().join("\n");
    };
    let mut out = String::new();
    if run.members.len() > 1 {
        opening(&mut out, run);
    }
    out += &summary(run.lead().report);
    if let Some(file) = file_of(run.lead().report) {
        put!(out, "Full report: {file}");
    }
    if run.members.len() > 1 {
        groups(&mut out, run, most);
        gpus(&mut out, &job::gpus(run), most);
    }
    if !earlier.is_empty() {
        words::heading(&mut out, "Earlier runs, latest first");
    }
    for run in earlier.iter().rev().take(most) {
        let (lead, size) = (run.lead().report, counted(run.members.len() as u64, "process"));
        put!(out, "{size}: {}", headline(lead).trim_start_matches("whyoom: "));
        see(&mut out, lead);
    }
    and_more(&mut out, earlier.len(), most);
    put!(out);
    put!(out, "--rank N shows one rank's reports, and --all shows every report.");
    out
}

fn opening(out: &mut String, run: &Run) {
    let hosts: BTreeSet<&str> = run.members.iter().map(|member| &member.report.process.host[..]).collect();
    let (lead, rest) = (run.lead(), &run.members[1..]);
    let failed = || rest.iter().filter(|member| member.fate() == Fate::Failed);
    let is_killed = |member: &Participant| member.report.trigger == Trigger::Killed;
    let verdict = match (lead.fate(), failed().map(|member| member.report.unix_time_ms).min()) {
        (Fate::Failed, None) => format!("Only {} reported a failure.", names(&[lead])),
        (Fate::Failed, Some(_)) if is_killed(lead) || failed().all(is_killed) => {
            format!("{} of them failed, and {} is shown.", failed().count() + 1, names(&[lead]))
        }
        (Fate::Failed, Some(next)) => {
            let seconds = next.saturating_sub(lead.report.unix_time_ms) as f64 / 1000.0;
            format!("The first to fail was {}, {seconds:.3} s before the next.", names(&[lead]))
        }
        (Fate::Recovered, _) => format!("None reported a failure. The first to catch an OOM was {}.", names(&[lead])),
        (Fate::Warned, _) => format!("None reported a failure. The first warning is of {}.", names(&[lead])),
        (Fate::Healthy, _) => "None reported a failure.".into(),
    };
    let reports = counted(run.members.iter().map(|member| member.reports as u64).sum(), "report");
    let (processes, hosts) = (counted(run.members.len() as u64, "process"), counted(hosts.len() as u64, "host"));
    put!(out, "whyoom: {processes} on {hosts} left {reports}. {verdict}");
    put!(out);
}

fn groups(out: &mut String, run: &Run, most: usize) {
    let (mut groups, mut known) = (Vec::<(String, Vec<&Participant>)>::new(), FxHashMap::default());
    for member in &run.members {
        let story = story(member.report);
        let index = *known.entry(story.clone()).or_insert(groups.len());
        if index == groups.len() {
            groups.push((story, Vec::new()));
        }
        groups[index].1.push(member);
    }
    groups[1..].sort_by_key(|(_, members)| members[0].fate());
    words::heading(out, "The processes, by finding");
    for (index, (story, members)) in groups.iter().take(most).enumerate() {
        put!(out, "{}: {story}", names(members));
        let report = members[0].report;
        // The lead's first screen has only its first finding in full.
        let shared = report.findings.iter().skip(usize::from(index == 0)).find(|it| it.cause == Cause::WrongDevice);
        shared.into_iter().for_each(|finding| findings::in_full(out, report, finding, "  Also", usize::MAX));
        if index > 0 {
            see(out, report);
        }
    }
    and_more(out, groups.len(), most);
}

/// What ranks with the same trouble have in common, so with no figures. Nor has it the holder, which a short search may miss.
pub fn story(report: &Report) -> String {
    let what = match (&report.request, report.trigger) {
        (Some(_), _) if Fate::of(report) == Fate::Recovered => "caught an OOM",
        (Some(request), _) if request.memory == MemoryKind::Device => "out of GPU memory",
        (Some(_), _) => "out of host memory",
        (None, Trigger::Killed) => "ended abruptly",
        (None, Trigger::Running) => "still running",
        (None, Trigger::Growth) => "growing",
        (None, Trigger::Watermark) => "past the watermark",
        (None, Trigger::Host) => "a warning on host RAM",
        (None, Trigger::Signal) => "at the signal",
        (None, Trigger::Exit | Trigger::Oom) => "at exit",
    };
    let finding = report.findings.first();
    let at = finding.map_or(report.request.as_ref().and_then(|it| it.location.as_ref()), |it| it.location.as_ref());
    let at = at.map_or(String::new(), |at| format!(", at {}", place_and_op(Some(at), None)));
    format!("{what}; {}{at}", finding.map_or("no finding".into(), findings::label))
}

pub fn names(members: &[&Participant]) -> String {
    let ranks: BTreeSet<u32> = members.iter().filter_map(|member| member.rank()).collect();
    let unranked: Vec<_> = members.iter().map(|member| &member.report.process).filter(|it| it.rank.is_none()).collect();
    let mut parts = Vec::from_iter((!ranks.is_empty()).then(|| words::ranks(ranks)));
    parts.extend(unranked.iter().take(3).map(|process| format!("pid {} on {}", process.pid, process.host)));
    parts.extend((unranked.len() > 3).then(|| format!("and {} more", unranked.len() - 3)));
    parts.join(", ")
}

fn gpus(out: &mut String, gpus: &[Gpu], most: usize) {
    if !gpus.is_empty() {
        words::heading(out, "The GPUs, each process as of its own report");
    }
    for gpu in gpus.iter().take(most) {
        let about = gpu.device.name.clone().into_iter().chain(gpu.device.total_bytes.map(|it| Bytes(it).to_string()));
        let about: String = about.map(|part| format!(", {part}")).collect();
        put!(out, "{} on {}{about}", gpu.device.uuid.as_deref().unwrap_or("A GPU of unknown UUID"), gpu.host);
        for tenant in gpu.tenants.iter().take(most) {
            put!(out, "{:>12}  {}", words::observed(tenant.bytes), describe(tenant));
        }
        and_more(out, gpu.tenants.len(), most);
    }
    and_more(out, gpus.len(), most);
}

pub fn describe(tenant: &Tenant) -> String {
    let who = format!("{}pid {}", tenant.rank.map_or(String::new(), |rank| format!("rank {rank}, ")), tenant.pid);
    match tenant.listed {
        None => {
            let site = tenant.site().map(|site| place_and_op(site.location.as_ref(), site.op.as_deref()));
            let site = site.map_or(String::new(), |site| format!("; its largest site is {site}"));
            format!("{who}, as its GPU {}{site}", tenant.device.index)
        }
        Some(other) if other.likely => format!("{who} outside the container, which may be one of the others here"),
        Some(other) => {
            let command = other.command.as_ref().map_or(String::new(), |it| format!(": {}", shorten(it, 60)));
            format!("{who}, as {} saw it{command}", names(&[tenant.witness]))
        }
    }
}

fn file_of(report: &Report) -> Option<String> {
    report.file.as_ref().map(|file| file.display().to_string())
}

fn see(out: &mut String, report: &Report) {
    file_of(report).into_iter().for_each(|file| put!(out, "    see {file}"));
}

fn and_more(out: &mut String, count: usize, most: usize) {
    if count > most {
        put!(out, "... and {} more", count - most);
    }
}
