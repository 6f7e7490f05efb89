//! Makes this executable the ITT collector of its own process.
//!
//! ITT passes its variable to `dlopen`, and an empty name opens the global scope, where we put the
//! forwarder. A path would be inherited by child processes that cannot open it, and ITT answers
//! that by freeing domains that the program still holds. The empty name opens everywhere.

use std::ffi::CString;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use kernspan_probe::dynamic::Library;
use kernspan_probe::os;

use crate::{COLLECTOR_VARIABLE, collector};

const FORWARDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/forwarder.so"));

/// Collects the tasks of ITT libraries that start after this call. The error says why it cannot.
pub fn install() -> Result<(), String> {
    static INSTALLED: OnceLock<Result<(), String>> = OnceLock::new();
    match std::env::var_os(COLLECTOR_VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) if collector::is_ours(&path) => Ok(()),
        Some(path) => Err(format!("{COLLECTOR_VARIABLE} gives them to {}", path.display())),
        None => INSTALLED.get_or_init(load).clone(),
    }
}

fn load() -> Result<(), String> {
    type Init = unsafe extern "C" fn(*mut collector::Global, u32);
    // SAFETY: the symbol is only looked for.
    if unsafe { Library::GLOBAL.symbol::<Init>(c"__itt_api_init") }.is_ok() {
        return Err("the program has an ITT collector linked in; use `kernspan run`".to_owned());
    }
    let mut file = os::memory_file(c"kernspan-itt", FORWARDER.len() as u64)
        .map_err(|error| error.to_string())?;
    file.write_all(FORWARDER).map_err(|error| error.to_string())?;
    // The loader knows a library by this path, so the path must not be one that the program might
    // use for a library of its own once the descriptor is reused.
    let path = format!("/proc/self/fd/../fd/{}", file.as_raw_fd());
    let library = Library::open(&CString::new(path).map_err(|error| error.to_string())?)?;
    // SAFETY: `forwarder.c` defines the symbol as such a pointer. Nothing calls through it before
    // the library is made global, below.
    unsafe { *library.symbol::<*mut Init>(c"kernspan_itt_target")? = collector::api_init };
    library.make_global()?;
    os::add_variable(COLLECTOR_VARIABLE, "");
    Ok(())
}
