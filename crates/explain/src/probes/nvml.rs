//! Asks NVML, which needs no CUDA context, what else is on a device.

use nvml_wrapper::enums::device::UsedGpuMemory;

use super::device::{DeviceProbe, ProcessProbe};
use super::process;

/// Loaded at the first report and then kept: unloading a library that may have started threads is not safe.
/// It is boxed since it is too large to be moved about on a small stack.
#[derive(Default)]
pub struct Nvml(Option<Box<nvml_wrapper::Nvml>>);

impl Nvml {
    /// Adds the device's processes to what the driver said, and its sizes where the driver could not say.
    pub fn complete(&mut self, probe: &mut DeviceProbe) {
        let Some(uuid) = &probe.uuid else { return };
        if self.0.is_none() {
            self.0 = nvml_wrapper::Nvml::init().ok().map(Box::new);
        }
        let Some(nvml) = &self.0 else { return };
        // By UUID, since NVML's indexes ignore CUDA_VISIBLE_DEVICES.
        let Ok(device) =
            nvml.device_by_uuid(uuid.as_str()).or_else(|_| nvml.device_by_uuid(uuid.replace("GPU-", "MIG-")))
        else {
            return;
        };
        if let Ok(memory) = device.memory_info() {
            probe.total.get_or_insert(memory.total.saturating_sub(memory.reserved));
            probe.free.get_or_insert(memory.free);
        }
        let Ok(mut processes) = device.running_compute_processes() else { return };
        processes.extend(device.running_graphics_processes().unwrap_or_default());
        processes.sort_by_key(|process| process.pid);
        processes.dedup_by_key(|process| process.pid);
        let describe = |process: nvml_wrapper::struct_wrappers::device::ProcessInfo| ProcessProbe {
            pid: process.pid,
            command: process::command_of(process.pid),
            sibling_rank: process::sibling_rank(process.pid),
            bytes: match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(bytes),
                UsedGpuMemory::Unavailable => None,
            },
        };
        probe.processes = Some(processes.into_iter().map(describe).collect());
        probe.has_host_pids = process::has_host_pids();
    }
}
