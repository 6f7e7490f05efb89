//! NVIDIA's cards, through NVML.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::PathBuf;

use kernspan_model::Value;
use kernspan_model::card::{Gauge, HARDWARE, HEAT, POWER};
use kernspan_probe::dynamic::Library;

use super::card::{Card, MAX_PROCESSES, throttle_reasons};

const LIBRARY: &CStr = c"libnvidia-ml.so.1";
const SUCCESS: u32 = 0;
const CLOCK_SM: u32 = 1;
const CLOCK_MEM: u32 = 2;
const TEMPERATURE_GPU: u32 = 0;
/// The power cap and the power brake; slowdowns for heat; and the hardware's, which either may also set.
const REASONS: [(i64, u64); 3] = [(POWER, 0x4 | 0x80), (HEAT, 0x20 | 0x40), (HARDWARE, 0x8)];
/// A process with less of the time, in percent, is in nobody's way.
const LEAST_BUSY: u32 = 3;

type Device = *mut c_void;

/// `nvmlProcessInfo_t`
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct ProcessInfo {
    pid: u32,
    _memory_and_instances: [u64; 2],
}

/// `nvmlProcessUtilizationSample_t`
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct ProcessUtilization {
    pid: u32,
    timestamp_us: u64,
    cores_percent: u32,
    _memory_and_video: [u32; 3],
}

struct Nvml {
    library: Library,
    device: Device,
    /// That of the last sample of the processes' utilisation.
    seen_us: u64,
}

pub(super) fn check() -> Option<PathBuf> {
    Library::open(LIBRARY).ok()?.path()
}

/// OpenCL gives the same UUID as CUDA, without its prefix.
pub(super) fn open(uuid: &str) -> Option<Box<dyn Card>> {
    let uuid = CString::new(format!("GPU-{}", uuid.trim_start_matches("GPU-"))).ok()?;
    let library = Library::open(LIBRARY).ok()?;
    // SAFETY: the functions have these types, and the pointers are to live values. NVML counts its
    // users, so the program's own use of it goes on as before.
    unsafe {
        type Find = unsafe extern "C" fn(*const c_char, *mut Device) -> u32;
        let find = library.symbol::<Find>(c"nvmlDeviceGetHandleByUUID").ok()?;
        let init = library.symbol::<unsafe extern "C" fn() -> u32>(c"nvmlInit_v2").ok()?;
        let mut card = (init() == SUCCESS).then(|| Nvml {
            library,
            device: std::ptr::null_mut(),
            seen_us: 0,
        })?;
        (find(uuid.as_ptr(), &mut card.device) == SUCCESS).then(|| Box::new(card) as _)
    }
}

impl Nvml {
    /// # Safety
    ///
    /// The function must take the device, and a pointer to a `T`.
    unsafe fn get<T: Default>(&self, function: &CStr) -> Option<T> {
        let mut value = T::default();
        // SAFETY: the caller vouches for the type.
        let status = unsafe {
            self.library.symbol::<unsafe extern "C" fn(Device, *mut T) -> u32>(function).ok()?(
                self.device,
                &mut value,
            )
        };
        (status == SUCCESS).then_some(value)
    }

    /// Calls `nvmlDeviceGetClockInfo` or `nvmlDeviceGetTemperature`.
    fn sensor(&self, function: &CStr, which: u32) -> Option<i64> {
        type Get = unsafe extern "C" fn(Device, u32, *mut u32) -> u32;
        let mut value = 0;
        // SAFETY: both have this type, and the pointer is to a live local.
        let status =
            unsafe { self.library.symbol::<Get>(function).ok()?(self.device, which, &mut value) };
        (status == SUCCESS).then_some(value.into())
    }
}

impl Card for Nvml {
    fn read(&mut self, gauge: Gauge) -> Option<Value> {
        let clock =
            |which| Some(Value::Int(self.sensor(c"nvmlDeviceGetClockInfo", which)? * 1_000_000));
        // SAFETY: each function writes the type that it is asked for. `nvmlMemory_t` is the total, the
        // free and the used bytes, and `nvmlUtilization_t` the cores' and the memory's percent.
        unsafe {
            let memory = || self.get::<[u64; 3]>(c"nvmlDeviceGetMemoryInfo");
            match gauge {
                Gauge::Clock => clock(CLOCK_SM),
                Gauge::MemoryClock => clock(CLOCK_MEM),
                Gauge::Throttled => self
                    .get(c"nvmlDeviceGetCurrentClocksEventReasons")
                    .or_else(|| self.get(c"nvmlDeviceGetCurrentClocksThrottleReasons"))
                    .map(|bits| throttle_reasons(bits, REASONS)),
                Gauge::Power => self
                    .get(c"nvmlDeviceGetPowerUsage")
                    .map(|mw: u32| Value::Int((mw / 1000).into())),
                Gauge::Temperature => {
                    self.sensor(c"nvmlDeviceGetTemperature", TEMPERATURE_GPU).map(Value::Int)
                }
                Gauge::MemoryUsed => memory().map(|[.., used]| used.into()),
                Gauge::MemoryLimit => memory().map(|[total, ..]| total.into()),
                Gauge::Utilization => self
                    .get(c"nvmlDeviceGetUtilizationRates")
                    .map(|[cores, _]: [u32; 2]| Value::Float(f64::from(cores) / 100.0)),
                Gauge::OtherProcesses => None,
            }
        }
    }

    fn processes(&mut self) -> Option<Vec<u32>> {
        type Get = unsafe extern "C" fn(Device, *mut u32, *mut ProcessInfo) -> u32;
        let (mut all, mut count) = ([ProcessInfo::default(); MAX_PROCESSES], MAX_PROCESSES as u32);
        // SAFETY: the function has this type, and there is as much room as it is told.
        let status = unsafe {
            let get =
                self.library.symbol::<Get>(c"nvmlDeviceGetComputeRunningProcesses_v3").ok()?;
            get(self.device, &mut count, all.as_mut_ptr())
        };
        (status == SUCCESS).then(|| all.iter().take(count as usize).map(|it| it.pid).collect())
    }

    fn busy_processes(&mut self) -> Option<Vec<u32>> {
        type Get = unsafe extern "C" fn(Device, *mut ProcessUtilization, *mut u32, u64) -> u32;
        let (mut all, mut count) =
            (vec![ProcessUtilization::default(); MAX_PROCESSES], MAX_PROCESSES as u32);
        // Its buffer goes back many seconds.
        let since_us = self.seen_us.max(kernspan_probe::clock::wall_ns() / 1000 - 500_000);
        // SAFETY: the function has this type, and there is as much room as it is told.
        let status = unsafe {
            let get = self.library.symbol::<Get>(c"nvmlDeviceGetProcessUtilization").ok()?;
            get(self.device, all.as_mut_ptr(), &mut count, since_us)
        };
        all.truncate(if status == SUCCESS { count as usize } else { 0 });
        self.seen_us = all.iter().map(|it| it.timestamp_us).max()?;
        all.retain(|it| it.cores_percent >= LEAST_BUSY);
        all.sort_by_key(|it| !it.cores_percent);
        Some(all.iter().map(|it| it.pid).collect())
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        // SAFETY: the function has this type, and ends only the use that `open` began.
        let _ = unsafe {
            self.library.symbol::<unsafe extern "C" fn() -> u32>(c"nvmlShutdown").map(|it| it())
        };
    }
}
