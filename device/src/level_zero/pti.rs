//! Opens PTI and takes its buffers.

use std::ptr;
use std::sync::OnceLock;

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::contain_panic;
use kernspan_probe::dynamic::Library;
use level_zero_sys::pti;

use super::loader::Loader;
use super::{buffers, records};

const VIEWS: [pti::ViewKind; 4] = [
    pti::VIEW_DEVICE_GPU_KERNEL,
    pti::VIEW_DEVICE_GPU_MEM_COPY,
    pti::VIEW_DEVICE_GPU_MEM_COPY_P2P,
    pti::VIEW_DEVICE_GPU_MEM_FILL,
];

static NEXT_RECORD: OnceLock<pti::ViewGetNextRecord> = OnceLock::new();

/// Only for a process whose Level Zero is initialised and has a driver.
pub(super) fn start() -> Result<(), String> {
    let library = open()?;
    // SAFETY: the symbols have these types. All are looked up before any is called, so a library
    // that lacks one is left untouched.
    let (set_callbacks, set_clock, enable, next_record) = unsafe {
        (
            library.symbol::<pti::ViewSetCallbacks>(c"ptiViewSetCallbacks")?,
            library.symbol::<pti::ViewSetTimestampCallback>(c"ptiViewSetTimestampCallback")?,
            library.symbol::<pti::ViewEnable>(c"ptiViewEnable")?,
            library.symbol::<pti::ViewGetNextRecord>(c"ptiViewGetNextRecord")?,
        )
    };
    NEXT_RECORD.get_or_init(|| next_record);
    records::number_devices(
        Loader::if_loaded().and_then(|loader| loader.devices()).unwrap_or_default(),
    );
    // SAFETY: the callbacks have the types that PTI wants, and stay loaded.
    unsafe {
        check("ptiViewSetCallbacks", set_callbacks(buffer_requested, buffer_completed))?;
        check("ptiViewSetTimestampCallback", set_clock(now))?;
        VIEWS.into_iter().try_for_each(|view| check("ptiViewEnable", enable(view)))
    }
}

/// Prefers the copy that the program has loaded: PyTorch brings its own.
fn open() -> Result<Library, String> {
    let [newest, older] = pti::LIBRARY_NAMES;
    if let Some(loaded) = pti::LIBRARY_NAMES.into_iter().find_map(Library::if_loaded) {
        return Ok(loaded);
    }
    Library::open(newest).or_else(|reason| Library::open(older).map_err(|_| reason)).map_err(|reason| {
        format!("{reason}; `pip install intel-pti intel-cmplr-lib-rt` and add their lib folder to LD_LIBRARY_PATH")
    })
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
        if let Some(next_record) = NEXT_RECORD.get().filter(|_| !buffer.is_null() && used > 0) {
            let mut record = ptr::null_mut();
            // SAFETY: PTI has filled `used` bytes, and gives pointers to whole records in them.
            unsafe {
                while next_record(buffer, used, &mut record) == pti::SUCCESS {
                    records::write(record);
                }
            }
        }
        buffers::take_back(buffer);
    });
}
