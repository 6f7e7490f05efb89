//! Makes this executable the ITT collector of its own process.
//!
//! ITT passes its variable to `dlopen`, and an empty name opens the global scope, where we put the
//! forwarder. A path would be inherited by child processes that cannot open it, and ITT answers
//! that by freeing domains that the program still holds. The empty name opens everywhere.
//!
//! Where the variable names another collector, it must stay so for the children. The forwarder then
//! takes that path as its soname, and the loader answers ITT's `dlopen` with it. unitrace preloads its
//! collector, so that the loader knows the name already. The variable then gets another spelling of
//! the file's path, which in a child still leads to that collector.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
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
    let c_string = |text: &[u8]| CString::new(text).unwrap_or_default();
    let (theirs, name) = match Library::if_loaded(&c_string(path.as_bytes())) {
        Some(theirs) if is_preloaded(theirs) => {
            let file = theirs.path().and_then(|file| std::path::absolute(file).ok());
            (theirs, respell(file.unwrap_or_default().as_os_str())?)
        }
        Some(_) => {
            return Err(
                "which was loaded before init(); call that first, or use `kernspan run`".into()
            );
        }
        // So that the loader does not know it by the name that ITT will ask for.
        None => match Library::open(&c_string(respell(path)?.as_bytes())) {
            Ok(theirs) => (theirs, path.to_owned()),
            Err(error) => return Err(format!("which cannot be loaded: {error}")),
        },
    };
    if !chain::set_next(theirs) {
        return Err("which was named after ITT had started".into());
    }
    load(name.as_bytes()).map_err(|error| format!("and ours cannot be loaded: {error}"))?;
    if name != path {
        os::set_variable(COLLECTOR_VARIABLE, &name);
    }
    Ok(())
}

/// Another path to the same file.
fn respell(path: &OsStr) -> Result<OsString, &'static str> {
    let slash = path.as_bytes().iter().rposition(|byte| *byte == b'/');
    let (folder, file) =
        path.as_bytes().split_at(slash.ok_or("with no folder; give its whole path")?);
    Ok(OsString::from_vec([folder, b"/.", file].concat()))
}

/// ITT itself keeps a collector out of the global scope.
fn is_preloaded(collector: Library) -> bool {
    // SAFETY: the symbols are only compared.
    let init = |it: Library| unsafe { it.symbol::<*const ()>(c"__itt_api_init") }.ok();
    init(collector).is_some_and(|theirs| init(Library::GLOBAL) == Some(theirs))
}
