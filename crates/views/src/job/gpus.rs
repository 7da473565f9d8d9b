//! The physical GPUs of a run. Each process numbers its GPUs in its own way, so they are told apart by UUID.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use whyoom_report::{Device, OtherProcess, Site};

use super::participant::Participant;
use super::runs::Run;

pub struct Gpu<'a> {
    pub host: &'a str,
    /// The device, as the first of the processes on it saw it.
    pub device: &'a Device,
    /// Largest first.
    pub tenants: Vec<Tenant<'a>>,
}

pub struct Tenant<'a> {
    pub pid: u32,
    pub rank: Option<u32>,
    pub bytes: Option<u64>,
    /// Whose report this is from.
    pub witness: &'a Participant<'a>,
    /// The GPU, in that report.
    pub device: &'a Device,
    /// `None` where it is the witness itself.
    pub listed: Option<&'a OtherProcess>,
}

impl<'a> Tenant<'a> {
    /// Where most of its memory on this GPU was made.
    pub fn site(&self) -> Option<&'a Site> {
        let mut sites = self.witness.report.sites.iter().filter(|_| self.listed.is_none());
        sites.find(|site| site.device == Some(self.device.index))
    }
}

/// The lead's come first.
pub fn gpus<'a>(run: &'a Run) -> Vec<Gpu<'a>> {
    let (mut gpus, mut by_uuid) = (Vec::<Gpu>::new(), FxHashMap::default());
    let mut ranks = FxHashMap::default();
    for member in &run.members {
        let process = &member.report.process;
        ranks.extend(process.rank.map(|rank| ((&process.host[..], process.pid), rank)));
        for device in &member.report.devices {
            let index = device.uuid.as_ref().map_or(gpus.len(), |uuid| *by_uuid.entry(uuid).or_insert(gpus.len()));
            if index == gpus.len() {
                gpus.push(Gpu { host: &process.host, device, tenants: Vec::new() });
            }
            let (pid, rank, bytes) = (process.pid, process.rank, Some(own_bytes(device)));
            gpus[index].tenants.push(Tenant { pid, rank, bytes, witness: member, device, listed: None });
        }
    }
    for gpu in &mut gpus {
        add_listed(gpu, &ranks);
        gpu.tenants.sort_by_key(|tenant| Reverse(tenant.bytes));
    }
    gpus
}

fn own_bytes(device: &Device) -> u64 {
    let outside = device.ledger.outside_pools.iter().map(|share| share.bytes);
    outside.chain([device.ledger.live_chunk_bytes, device.ledger.cached_bytes]).fold(0, u64::saturating_add)
}

/// The processes that NVML listed, and that did not report on this GPU themselves.
fn add_listed(gpu: &mut Gpu, ranks: &FxHashMap<(&str, u32), u32>) {
    let witnesses: Vec<_> = gpu.tenants.iter().map(|tenant| (tenant.witness, tenant.device)).collect();
    let mut pids: rustc_hash::FxHashSet<u32> = gpu.tenants.iter().map(|tenant| tenant.pid).collect();
    for (index, (witness, device)) in witnesses.into_iter().enumerate() {
        for other in device.ledger.other_processes.iter().flatten() {
            // An id from another namespace cannot be matched, so one witness's list has to do.
            if if other.likely { index == 0 } else { pids.insert(other.pid) } {
                let reported = ranks.get(&(&witness.report.process.host[..], other.pid)).filter(|_| !other.likely);
                let (pid, rank) = (other.pid, other.sibling_rank.or(reported.copied()));
                gpu.tenants.push(Tenant { pid, rank, bytes: other.bytes, witness, device, listed: Some(other) });
            }
        }
    }
}
