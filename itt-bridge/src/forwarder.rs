//! Makes this executable the ITT collector of its own process.
//!
//! ITT passes its variable to `dlopen`, and an empty name opens the global scope, where we put the
//! forwarder. A path would be inherited by child processes that cannot open it, and ITT answers
//! that by freeing domains that the program still holds. The empty name opens everywhere.
//!
//! Where the variable names another collector, it must stay so for the children. The forwarder then
//! takes that path as its soname, and the loader answers ITT's `dlopen` with it.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use kernspan_probe::dynamic::{self, Library};
use kernspan_probe::os;

use crate::COLLECTOR_VARIABLE;
use crate::collector::{self, Init, chain};

const FORWARDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/forwarder.so"));
/// The soname that it is built with.
const PLACEHOLDER: [u8; 4096] = [b'@'; 4096];

/// Collects the tasks of ITT libraries that start after this call. The error says why it cannot.
pub fn install() -> Result<(), String> {
    static INSTALLED: OnceLock<Result<(), String>> = OnceLock::new();
    match std::env::var_os(COLLECTOR_VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) if dynamic::is_our_collector(&path) => Ok(()),
        Some(path) => INSTALLED.get_or_init(|| load_in_front_of(&path)).clone().map_err(|cause| {
            format!("{COLLECTOR_VARIABLE} names another tool, \"{}\", {cause}", path.display())
        }),
        None => INSTALLED.get_or_init(load_into_global_scope).clone(),
    }
}

fn load(soname: &[u8]) -> Result<Library, String> {
    let mut bytes = FORWARDER.to_vec();
    let start = bytes.windows(PLACEHOLDER.len()).position(|bytes| bytes == PLACEHOLDER);
    let start = start.filter(|_| soname.len() < PLACEHOLDER.len()).ok_or("the path is too long")?;
    bytes[start..][..=soname.len()].copy_from_slice(&[soname, b"\0"].concat());
    let library = Library::from_bytes(&bytes)?;
    // SAFETY: `forwarder.c` defines the symbol as such a pointer. ITT libraries must start after
    // `init()`, so none calls through it yet.
    unsafe { *library.symbol::<*mut Init>(c"kernspan_itt_target")? = collector::api_init };
    Ok(library)
}

fn load_into_global_scope() -> Result<(), String> {
    // SAFETY: the symbol is only looked for.
    if unsafe { Library::GLOBAL.symbol::<Init>(c"__itt_api_init") }.is_ok() {
        return Err("the program has an ITT collector linked in; use `kernspan run`".to_owned());
    }
    load(b"libkernspan-itt.so")?.make_global()?;
    os::add_variable(COLLECTOR_VARIABLE, "");
    Ok(())
}

fn load_in_front_of(path: &OsStr) -> Result<(), String> {
    let path = path.as_bytes();
    let c_string = |text: &[u8]| CString::new(text).unwrap_or_default();
    if Library::if_loaded(&c_string(path)).is_some() {
        return Err("which was loaded before init(); call that first, or use `kernspan run`".into());
    }
    let slash = path.iter().rposition(|byte| *byte == b'/');
    let (folder, file) = path.split_at(slash.ok_or("with no folder; give its whole path")?);
    // Another spelling, so that the loader does not know it by the one that ITT will ask for.
    let theirs = Library::open(&c_string(&[folder, b"/.", file].concat()))
        .map_err(|error| format!("which cannot be loaded: {error}"))?;
    if !chain::set_next(theirs) {
        return Err("which was named after ITT had started".into());
    }
    load(path).map(drop).map_err(|error| format!("and ours cannot be loaded: {error}"))
}
