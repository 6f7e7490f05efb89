//! Makes this executable the ITT collector of its own process.
//!
//! ITT passes its variable to `dlopen`, and an empty name opens the global scope, where we put the
//! forwarder. A path would be inherited by child processes that cannot open it, and ITT answers
//! that by freeing domains that the program still holds. The empty name opens everywhere.

use std::sync::OnceLock;

use kernspan_probe::dynamic::{self, Library};
use kernspan_probe::os;

use crate::{COLLECTOR_VARIABLE, collector};

const FORWARDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/forwarder.so"));

/// Collects the tasks of ITT libraries that start after this call. The error says why it cannot.
pub fn install() -> Result<(), String> {
    static INSTALLED: OnceLock<Result<(), String>> = OnceLock::new();
    match std::env::var_os(COLLECTOR_VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) if dynamic::is_our_collector(&path) => Ok(()),
        Some(path) => {
            Err(format!("{COLLECTOR_VARIABLE} names another tool, \"{}\"", path.display()))
        }
        None => INSTALLED.get_or_init(load).clone(),
    }
}

fn load() -> Result<(), String> {
    type Init = unsafe extern "C" fn(*mut collector::Global, u32);
    // SAFETY: the symbol is only looked for.
    if unsafe { Library::GLOBAL.symbol::<Init>(c"__itt_api_init") }.is_ok() {
        return Err("the program has an ITT collector linked in; use `kernspan run`".to_owned());
    }
    let library = Library::from_bytes(FORWARDER)?;
    // SAFETY: `forwarder.c` defines the symbol as such a pointer. Nothing calls through it before
    // the library is made global, below.
    unsafe { *library.symbol::<*mut Init>(c"kernspan_itt_target")? = collector::api_init };
    library.make_global()?;
    os::add_variable(COLLECTOR_VARIABLE, "");
    Ok(())
}
