//! Opens PTI and takes its buffers.

use std::ffi::CStr;
use std::ptr;
use std::sync::{Once, OnceLock};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::dynamic::Library;
use kernspan_probe::{DeviceApi, contain_panic, warn};
use level_zero_sys::pti;

use super::loader::{Device, Loader};
use super::status::{is_running, set_running};
use super::{buffers, filter, find, objects, records};
use crate::profiler_handover::{self, SingleClient};

const VIEWS: [pti::ViewKind; 4] = [
    pti::VIEW_DEVICE_GPU_KERNEL,
    pti::VIEW_DEVICE_GPU_MEM_COPY,
    pti::VIEW_DEVICE_GPU_MEM_COPY_P2P,
    pti::VIEW_DEVICE_GPU_MEM_FILL,
];

pub(super) const FIRST_WITH_REPLAYS: [u32; 3] = [0, 17, 0];

struct Pti {
    version: [u32; 3],
    set_callbacks: pti::ViewSetCallbacks,
    set_clock: pti::ViewSetTimestampCallback,
    enable: pti::ViewEnable,
    disable: pti::ViewDisable,
    next_record: pti::ViewGetNextRecord,
}

static PTI: OnceLock<Pti> = OnceLock::new();

/// Needs no driver.
pub(super) fn version(library: Library) -> Result<[u32; 3], String> {
    // SAFETY: the symbol has this type.
    let version = unsafe { library.symbol::<pti::GetVersion>(c"ptiVersion")?() };
    Ok([version.major, version.minor, version.patch])
}

/// Only for a process whose Level Zero is initialised and has a GPU.
pub(super) fn start() -> Result<(), String> {
    let may_have_client = find::loaded_pti().is_some();
    let library = find::pti()?;
    // SAFETY: each symbol has the type of its field. All are looked up before PTI is started, so a
    // library that lacks one is left untouched.
    let loaded = unsafe {
        Pti {
            version: version(library)?,
            set_callbacks: library.symbol(c"ptiViewSetCallbacks")?,
            set_clock: library.symbol(c"ptiViewSetTimestampCallback")?,
            enable: library.symbol(c"ptiViewEnable")?,
            disable: library.symbol(c"ptiViewDisable")?,
            next_record: library.symbol(c"ptiViewGetNextRecord")?,
        }
    };
    let pti = PTI.get_or_init(|| loaded);
    super::destructors::keep_from_forks(library);
    let loader = Loader::if_loaded().ok_or("the loader has gone")?;
    let drivers = loader.gpu_drivers();
    let gpus: Vec<_> = drivers.iter().flat_map(|driver| loader.gpus(*driver)).collect();
    if gpus.is_empty() {
        return Err("the loader lists no GPU".to_owned());
    }
    let with_parts = |gpu: &Device| [gpu.handle].into_iter().chain(loader.sub_devices(gpu.handle));
    objects::set_gpus(gpus.iter().flat_map(with_parts).map(|device| device.0.addr()).collect());
    records::number_devices(gpus);
    filter::around_start(loader, &drivers, || {
        if may_have_client && pti.has_client() {
            return Err("another profiler, such as torch.profiler, is using PTI".to_owned());
        }
        // SAFETY: the callbacks have the types that PTI wants, and stay loaded.
        check("ptiViewSetCallbacks", unsafe {
            (pti.set_callbacks)(buffer_requested, buffer_completed)
        })
    })?;
    // SAFETY: so has the clock.
    unsafe {
        check("ptiViewSetTimestampCallback", (pti.set_clock)(now))?;
        VIEWS.into_iter().try_for_each(|view| check("ptiViewEnable", (pti.enable)(view)))?;
    }
    set_running(true);
    profiler_handover::watch::<Pti>(library);
    Ok(())
}

impl Pti {
    /// Asks for two views that no PTI has. It refuses the first as unknown, if it works at all, and
    /// gets as far as refusing the second only if somebody has set callbacks.
    fn has_client(&self) -> bool {
        // SAFETY: the call takes no pointers.
        let answers = [0, pti::VIEW_DEVICE_CPU_KERNEL].map(|view| unsafe { (self.enable)(view) });
        answers == [pti::ERROR_BAD_ARGUMENT, pti::ERROR_NOT_IMPLEMENTED]
    }
}

impl SingleClient for Pti {
    const API: DeviceApi = DeviceApi::LevelZero;
    const CALLS: &[&CStr] =
        &[c"ptiViewSetCallbacks", c"ptiViewSetTimestampCallback", c"ptiViewEnable"];

    fn before_call(_: &CStr, _: [usize; 2]) {
        profiler_handover::hand_over(Self::API, || {
            let Some(pti) = PTI.get().filter(|_| is_running()) else { return false };
            super::drain_at_exit();
            set_running(false);
            // SAFETY: the clock has the type that PTI wants, and stays loaded.
            unsafe {
                VIEWS.into_iter().for_each(|view| _ = (pti.disable)(view));
                (pti.set_clock)(crate::common::wall_clock_ns);
            }
            true
        });
    }
}

/// For each execution of recorded lists.
pub(super) fn warn_of_missed_replays() {
    static WARNED: Once = Once::new();
    if PTI.get().is_some_and(|pti| pti.version < FIRST_WITH_REPLAYS) {
        WARNED.call_once(|| {
            warn("this PTI reports a recorded command list only the first time that it runs; `pip install --upgrade intel-pti` to see its replays")
        });
    }
}

fn check(function: &str, status: pti::Status) -> Result<(), String> {
    let hint = match status {
        pti::SUCCESS => return Ok(()),
        pti::ERROR_NOT_IMPLEMENTED => {
            "; PTI needs libxptifw, from `pip install intel-cmplr-lib-rt`"
        }
        pti::ERROR_TRACING_NOT_INITIALIZED => {
            "; set ZE_ENABLE_TRACING_LAYER=1, and install the loader's tracing layer"
        }
        _ => "",
    };
    Err(format!("{function} failed with error {status}{hint}"))
}

/// PTI stamps with this clock itself, and shifts stamps by one offset long after it took them. Any
/// clock of a slightly different rate would move launches out of their markers.
extern "C" fn now() -> u64 {
    monotonic_ns()
}

unsafe extern "C" fn buffer_requested(buffer: *mut *mut u8, size: *mut usize) {
    let lent = contain_panic(buffers::lend);
    // SAFETY: PTI passes the addresses of its two variables.
    unsafe { (*buffer, *size) = (lent, if lent.is_null() { 0 } else { buffers::BUFFER_BYTES }) };
}

/// Runs on PTI's thread, and the program waits if it is slow.
unsafe extern "C" fn buffer_completed(buffer: *mut u8, _size: usize, used: usize) {
    contain_panic(|| {
        if let Some(pti) = PTI.get().filter(|_| !buffer.is_null() && used > 0) {
            let mut record = ptr::null_mut();
            // SAFETY: PTI has filled `used` bytes, and gives pointers to whole records in them,
            // which are of the second kind from version 1.0.
            unsafe {
                while (pti.next_record)(buffer, used, &mut record) == pti::SUCCESS {
                    records::write(record, pti.version >= [1, 0, 0]);
                }
            }
        }
        buffers::take_back(buffer);
    });
}
