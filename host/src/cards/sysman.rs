//! Intel's cards, through Level Zero's Sysman.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::ptr;

use kernspan_model::Value;
use kernspan_model::card::{Gauge, HARDWARE, HEAT, POWER};
use kernspan_probe::dynamic::Library;

use super::card::{Card, MAX_PROCESSES, throttle_reasons};

const LIBRARY: &CStr = c"libze_loader.so.1";
const SUCCESS: u32 = 0;
/// The average and the burst cap, the current limit and "power"; both for heat; the supply's alert and voltage.
const REASONS: [(i64, u64); 3] =
    [(POWER, 0x7 | 0x200), (HEAT, 0x8 | 0x100), (HARDWARE, 0x10 | 0x80)];
const FREQ_DOMAIN_GPU: u32 = 0;
const FREQ_DOMAIN_MEMORY: u32 = 1;

type Handle = *mut c_void;

/// How each of Sysman's structs begins, and then the rest of it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tagged<T> {
    stype: u32,
    next: *mut c_void,
    body: T,
}

/// The rest of a struct.
trait Body: Copy + Default {
    const STYPE: u32;

    fn tagged() -> Tagged<Self> {
        Tagged { stype: Self::STYPE, next: ptr::null_mut(), body: Self::default() }
    }
}

macro_rules! bodies {
    ($($(#[$doc:meta])* $name:ident = $stype:literal $fields:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        struct $name $fields

        impl Body for $name {
            const STYPE: u32 = $stype;
        }
    )*};
}

bodies! {
    /// `zes_device_properties_t`, with room to spare. Only its extension is read.
    DeviceProperties = 0x1 { _all: [[u64; 32]; 4] }
    /// `zes_device_ext_properties_t`
    DeviceExtProperties = 0x2d { uuid: [u8; 16], _type_and_flags: [u32; 2] }
    /// `zes_freq_properties_t`
    FreqProperties = 0x9 { domain: u32, _flags: [u32; 3], _range: [f64; 2] }
    /// `zes_freq_state_t`
    FreqState = 0x1b { _wishes: [f64; 4], actual_mhz: f64, throttle_reasons: u32 }
    /// `zes_mem_properties_t`
    MemProperties = 0xb { _kind_and_place: [u32; 4], physical_size: u64, _bus: [i32; 2] }
    /// `zes_mem_state_t`
    MemState = 0x1e { _health: u32, free: u64, size: u64 }
    /// `zes_process_state_t`
    ProcessState = 0x16 { pid: u32, _memory: [u64; 2], _engines: u32 }
}

#[derive(Clone, Copy)]
struct Api(Library);

impl Api {
    /// Calls one of the functions that list what belongs to `owner`.
    fn list(self, function: &CStr, owner: Handle) -> Vec<Handle> {
        type List = unsafe extern "C" fn(Handle, *mut u32, *mut Handle) -> u32;
        let (mut all, mut count) = (vec![ptr::null_mut(); 64], 64);
        // SAFETY: all such functions have this type, and there is as much room as it is told.
        let status = unsafe {
            self.0.symbol::<List>(function).map(|it| it(owner, &mut count, all.as_mut_ptr()))
        };
        all.truncate(if status == Ok(SUCCESS) { count as usize } else { 0 });
        all
    }

    /// # Safety
    ///
    /// The function must take this kind of handle, and a pointer to a `T`.
    unsafe fn fill<T>(self, function: &CStr, handle: Handle, mut value: T) -> Option<T> {
        // SAFETY: the caller vouches for the types.
        let status = unsafe {
            self.0.symbol::<unsafe extern "C" fn(Handle, *mut T) -> u32>(function).ok()?(
                handle, &mut value,
            )
        };
        (status == SUCCESS).then_some(value)
    }

    fn uuid(self, device: Handle) -> Option<u128> {
        let mut extension = DeviceExtProperties::tagged();
        let properties = Tagged { next: (&raw mut extension).cast(), ..DeviceProperties::tagged() };
        // SAFETY: it is a device, and the extension outlives the call.
        unsafe { self.fill(c"zesDeviceGetProperties", device, properties)? };
        Some(u128::from_be_bytes(extension.body.uuid))
    }
}

struct Sysman {
    api: Api,
    device: Handle,
    /// By their domains.
    clocks: [Option<Handle>; 2],
    /// The last energy in µJ, and its time in µs.
    energy: Option<[u64; 2]>,
}

pub(super) fn check() -> Option<PathBuf> {
    let library = Library::open(LIBRARY).ok()?;
    // SAFETY: the symbol is only looked for.
    unsafe { library.symbol::<usize>(c"zesInit") }.ok().and(library.path())
}

pub(super) fn open(uuid: &str) -> Option<Box<dyn Card>> {
    let uuid = u128::from_str_radix(&uuid.replace('-', ""), 16).ok().filter(|it| *it != 0)?;
    let (api, mut drivers, mut count) =
        (Api(Library::open(LIBRARY).ok()?), [ptr::null_mut(); 16], 16);
    // SAFETY: the functions have these types, and there is as much room as they are told.
    unsafe {
        let init = api.0.symbol::<unsafe extern "C" fn(u32) -> u32>(c"zesInit").ok()?;
        let get = api
            .0
            .symbol::<unsafe extern "C" fn(*mut u32, *mut Handle) -> u32>(c"zesDriverGet")
            .ok()?;
        (init(0) == SUCCESS && get(&mut count, drivers.as_mut_ptr()) == SUCCESS).then_some(())?;
    }
    let mut devices =
        drivers.into_iter().take(count as usize).flat_map(|it| api.list(c"zesDeviceGet", it));
    let device = devices.find(|device| api.uuid(*device) == Some(uuid))?;
    let clocks = [FREQ_DOMAIN_GPU, FREQ_DOMAIN_MEMORY].map(|domain| {
        api.list(c"zesDeviceEnumFrequencyDomains", device).into_iter().find(|clock| {
            // SAFETY: it is a frequency domain, and this is the function's struct.
            let properties =
                unsafe { api.fill(c"zesFrequencyGetProperties", *clock, FreqProperties::tagged()) };
            properties.is_some_and(|it| it.body.domain == domain)
        })
    });
    Some(Box::new(Sysman { api, device, clocks, energy: None }))
}

impl Card for Sysman {
    fn read(&mut self, gauge: Gauge) -> Option<Value> {
        let (api, list) = (self.api, |function| self.api.list(function, self.device).into_iter());
        // SAFETY: each function gets a handle from the list of its kind, and the type that it writes.
        unsafe {
            let clock = |domain: u32| {
                Some(
                    api.fill(
                        c"zesFrequencyGetState",
                        self.clocks[domain as usize]?,
                        FreqState::tagged(),
                    )?
                    .body,
                )
            };
            // A negative one is unknown.
            let hertz = |it: FreqState| {
                (it.actual_mhz >= 0.0).then_some(Value::Int((it.actual_mhz * 1e6) as i64))
            };
            let memory = |amount: fn(MemState) -> u64| {
                let states = list(c"zesDeviceEnumMemoryModules").filter_map(|module| {
                    let state = api.fill(c"zesMemoryGetState", module, MemState::tagged())?.body;
                    // The state's own size is deprecated, but some cards tell no other.
                    let properties =
                        api.fill(c"zesMemoryGetProperties", module, MemProperties::tagged());
                    let size = properties.map(|it| it.body.physical_size).filter(|it| *it > 0);
                    Some(MemState { size: size.unwrap_or(state.size), ..state })
                });
                states.map(amount).reduce(u64::saturating_add).map(Value::from)
            };
            match gauge {
                Gauge::Clock => hertz(clock(FREQ_DOMAIN_GPU)?),
                Gauge::MemoryClock => hertz(clock(FREQ_DOMAIN_MEMORY)?),
                Gauge::Throttled => {
                    Some(throttle_reasons(clock(FREQ_DOMAIN_GPU)?.throttle_reasons.into(), REASONS))
                }
                Gauge::Power => {
                    let domain = list(c"zesDeviceEnumPowerDomains").next()?;
                    let now = api.fill(c"zesPowerGetEnergyCounter", domain, [0u64; 2])?;
                    let before = self.energy.replace(now)?;
                    now[0]
                        .checked_sub(before[0])?
                        .checked_div(now[1].checked_sub(before[1])?)
                        .map(Value::from)
                }
                Gauge::Temperature => list(c"zesDeviceEnumTemperatureSensors")
                    .filter_map(|sensor| api.fill(c"zesTemperatureGetState", sensor, 0f64))
                    .map(|degrees| degrees as i64)
                    .max()
                    .map(Value::Int),
                Gauge::MemoryUsed => memory(|it| it.size.saturating_sub(it.free)),
                Gauge::MemoryLimit => memory(|it| it.size),
                Gauge::Utilization | Gauge::OtherProcesses => None,
            }
        }
    }

    fn processes(&mut self) -> Option<Vec<u32>> {
        type Get = unsafe extern "C" fn(Handle, *mut u32, *mut Tagged<ProcessState>) -> u32;
        let (mut all, mut count) =
            (vec![ProcessState::tagged(); MAX_PROCESSES], MAX_PROCESSES as u32);
        // SAFETY: the function has this type, and there is as much room as it is told.
        let status = unsafe {
            self.api.0.symbol::<Get>(c"zesDeviceProcessesGetState").ok()?(
                self.device,
                &mut count,
                all.as_mut_ptr(),
            )
        };
        let pids = all.iter().take(count as usize).map(|it| it.body.pid);
        // Our own thread has the card open too.
        (status == SUCCESS).then(|| pids.filter(|pid| *pid != std::process::id()).collect())
    }

    /// Sysman says which engines a process has ever used, and not when.
    fn busy_processes(&mut self) -> Option<Vec<u32>> {
        None
    }
}
