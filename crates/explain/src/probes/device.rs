//! What the driver and NVML say of a device.

use serde::{Deserialize, Serialize};

/// What the driver and NVML said of a device when the report was made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceProbe {
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub total: Option<u64>,
    pub free: Option<u64>,
    /// What the driver's async pools hold, used or not.
    pub async_reserved: Option<u64>,
    /// This process has an active primary context on the device.
    pub has_context: bool,
    pub processes: Option<Vec<ProcessProbe>>,
    /// This process sees the same process ids as the driver.
    pub has_host_pids: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessProbe {
    pub pid: u32,
    /// Of the process with that id here, which in a container may be a different one.
    pub command: Option<String>,
    pub bytes: Option<u64>,
    /// The rank of the process that has that id here, if it is of the same job.
    pub sibling_rank: Option<u32>,
}
