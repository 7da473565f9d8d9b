//! The shim's own questions to the driver. None initialises CUDA, makes a context or touches the runtime's last error.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::transmute;

use whyoom_explain::probes::device::DeviceProbe;
use whyoom_track::ledger::{Context, Device, DriverPool, Memory};

use crate::loader;

const CU_STREAM_CAPTURE_MODE_RELAXED: c_int = 2;
const CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: c_int = 5;
const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
const CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: c_int = 17;
const CU_MEMORYTYPE_HOST: c_uint = 1;

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        /// An older driver may lack any of these.
        #[allow(non_snake_case)]
        pub struct Driver {
            $($name: Option<extern "C" fn($($type),*) -> Status>,)*
        }

        #[allow(non_snake_case)]
        impl Driver {
            pub fn find() -> Option<Driver> {
                loader::defining(|module| {
                    let name = module.path().to_bytes().rsplit(|&byte| byte == b'/').next()?;
                    let symbol = |name| module.symbol(crate::loader::c_name(name)).unwrap_or(0);
                    // SAFETY: cuda.h gives these names these signatures, and 0 is `None`. They are safe to call since
                    // every pointer that they write through is a reference of the right size.
                    name.starts_with(b"libcuda.so").then(|| unsafe {
                        Driver {$(
                            $name: transmute::<usize, Option<extern "C" fn($($type),*) -> Status>>(
                                symbol(concat!(stringify!($name), "\0"))
                            ),
                        )*}
                    })
                })
            }

            $(fn $name(&self, $($parameter: $type),*) -> Option<()> {
                (self.$name?($($parameter),*) == SUCCESS).then_some(())
            })*
        }
    };
}

functions! {
    cuCtxGetCurrent(context: &mut u64);
    cuCtxGetDevice(device: &mut c_int);
    cuDeviceTotalMem_v2(bytes: &mut usize, device: c_int);
    cuDeviceGetName(name: &mut [c_char; 256], room: c_int, device: c_int);
    cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: c_int);
    cuDevicePrimaryCtxGetState(device: c_int, flags: &mut c_uint, is_active: &mut c_int);
    cuMemGetInfo_v2(free: &mut usize, total: &mut usize);
    cuMemPoolGetAttribute(pool: u64, attribute: c_int, value: &mut u64);
    cuPointerGetAttributes(count: c_uint, attributes: &mut [c_int; 3], values: &mut [*mut c_void; 3], address: u64);
    cuStreamIsCapturing(stream: u64, status: &mut c_int);
    cuThreadExchangeStreamCaptureMode(mode: &mut c_int);
}

impl Driver {
    pub fn current_context(&self) -> Option<(Context, Device)> {
        let (mut context, mut device) = (0, -1);
        self.cuCtxGetCurrent(&mut context)?;
        self.cuCtxGetDevice(&mut device)?;
        Some((Context(context), device.try_into().ok()?))
    }

    pub fn total_memory(&self, device: Device) -> Option<u64> {
        let mut bytes = 0;
        self.outside_capture(|| self.cuDeviceTotalMem_v2(&mut bytes, device as c_int))?;
        (bytes > 0).then_some(bytes as u64)
    }

    pub fn has_primary_context(&self, device: Device) -> Option<bool> {
        let (mut flags, mut is_active) = (0, 0);
        self.outside_capture(|| self.cuDevicePrimaryCtxGetState(device as c_int, &mut flags, &mut is_active))?;
        Some(is_active != 0)
    }

    pub fn is_capturing(&self, stream: u64) -> bool {
        let mut status = 0;
        self.cuStreamIsCapturing(stream, &mut status).is_some() && status != 0
    }

    /// Where an async chunk is, which need not be the thread's device, and the pool that it came from.
    pub fn locate(&self, address: u64) -> (Option<Memory>, Option<DriverPool>) {
        let (mut kind, mut device, mut pool): (c_uint, c_int, u64) = (0, -1, 0);
        let mut asked = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
        ];
        let mut answers = [(&raw mut kind).cast(), (&raw mut device).cast(), (&raw mut pool).cast()];
        match self.outside_capture(|| self.cuPointerGetAttributes(3, &mut asked, &mut answers, address)) {
            Some(()) if kind == CU_MEMORYTYPE_HOST => (Some(Memory::Pinned), None),
            Some(()) => (device.try_into().ok().map(Memory::Device), (pool != 0).then_some(DriverPool(pool))),
            None => (None, None),
        }
    }

    pub fn probe(&self, device: Device, pools: &[DriverPool]) -> DeviceProbe {
        let reserved = |pool: &DriverPool| {
            let mut bytes = 0;
            self.cuMemPoolGetAttribute(pool.0, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &mut bytes).map(|()| bytes)
        };
        self.outside_capture(|| DeviceProbe {
            uuid: self.uuid(device),
            name: self.name(device),
            total: self.total_memory(device),
            free: self.free_memory(device),
            async_reserved: if pools.is_empty() { None } else { pools.iter().map(reserved).sum() },
            has_context: self.has_primary_context(device) == Some(true),
            ..DeviceProbe::default()
        })
    }

    /// Only a thread that has a context on the device can ask.
    fn free_memory(&self, device: Device) -> Option<u64> {
        let (mut free, mut total) = (0, 0);
        self.current_context().filter(|&(_, current)| current == device)?;
        self.cuMemGetInfo_v2(&mut free, &mut total)?;
        (total > 0).then_some(free as u64)
    }

    fn name(&self, device: Device) -> Option<String> {
        let mut name = [0; 256];
        self.cuDeviceGetName(&mut name, 255, device as c_int)?;
        Some(CStr::from_bytes_until_nul(&name.map(|byte| byte as u8)).ok()?.to_string_lossy().into())
    }

    pub fn uuid(&self, device: Device) -> Option<String> {
        let mut bytes = [0; 16];
        self.cuDeviceGetUuid_v2(&mut bytes, device as c_int)?;
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        Some(format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]))
    }

    /// While any thread captures a graph, a call that the driver holds unsafe would ruin that capture. In relaxed mode
    /// it does not.
    fn outside_capture<T>(&self, ask: impl FnOnce() -> T) -> T {
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        let is_relaxed = self.cuThreadExchangeStreamCaptureMode(&mut mode).is_some();
        let answer = ask();
        if is_relaxed {
            self.cuThreadExchangeStreamCaptureMode(&mut mode);
        }
        answer
    }
}

/// `CUresult` or `cudaError_t`, which agree on the codes below.
pub type Status = std::ffi::c_int;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
