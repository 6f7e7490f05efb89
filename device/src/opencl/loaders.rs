//! Warns when an OpenCL loader runs without our layer.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use kernspan_probe::dynamic::{Library, describe_address, is_our_collector};
use kernspan_probe::{DeviceApi, got_patch, os, process};

use super::next;
use crate::common::{is_off, warn_host_only};

/// Names the layers that a loader loads when it starts, with colons between them.
pub(super) const LAYERS_VARIABLE: &str = "OPENCL_LAYERS";

const DEBIAN_FOLDER: &str = if cfg!(target_arch = "aarch64") {
    "/usr/lib/aarch64-linux-gnu"
} else {
    "/usr/lib/x86_64-linux-gnu"
};
const SYSTEM_FOLDERS: [&str; 3] = [DEBIAN_FOLDER, "/usr/lib64", "/usr/lib"];

/// Whether the warning has been printed.
static WARNED: AtomicBool = AtomicBool::new(false);

/// The path of the library that holds `address`.
fn library_of(address: usize) -> Option<CString> {
    let name = describe_address(address as _).dli_fname;
    // SAFETY: the loader returns null or a C string.
    unsafe { name.as_ref().map(|name| CStr::from_ptr(name).to_owned()) }
}

fn path(name: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

fn is_loader(name: &CStr) -> bool {
    path(name).file_name().is_some_and(|file| file.as_bytes().starts_with(b"libOpenCL"))
}

/// The paths of the loaders in this process.
pub(super) fn all() -> impl Iterator<Item = CString> {
    got_patch::loaded_names().filter(|name| is_loader(name))
}

fn has_layers(loader: &Path) -> Option<bool> {
    let (bytes, wanted) = (fs::read(loader).ok()?, LAYERS_VARIABLE.as_bytes());
    Some(bytes.windows(wanted.len()).any(|window| window == wanted))
}

/// Why the loader in this file will not call us, if it will not. The CUDA toolkit's is such a one, and
/// comes before the system's. We do not swap them ourselves: that would change the program.
pub(super) fn lacks_layers(loader: &Path) -> Option<String> {
    has_layers(loader).filter(|has_layers| !has_layers)?;
    let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(SYSTEM_FOLDERS.map(PathBuf::from));
    let mut others = folders.filter(|it| it.is_absolute()).map(|it| it.join("libOpenCL.so.1"));
    let cure = match others.find(|other| has_layers(other) == Some(true)) {
        Some(other) => format!("start the program with LD_PRELOAD={}", other.display()),
        None => {
            "install ocl-icd 2.3 or later, and put the path of its libOpenCL.so.1 in LD_PRELOAD"
                .to_owned()
        }
    };
    Some(format!("{} has no support for layers; {cure}", loader.display()))
}

fn obstacle(loader: &CStr) -> Option<String> {
    let layers = env::var_os(LAYERS_VARIABLE).unwrap_or_default();
    let is_named = env::split_paths(&layers).any(|layer| is_our_collector(layer.as_os_str()));
    let is_missing = || {
        format!(
            "{LAYERS_VARIABLE} does not name kernspan's layer; add to that variable, rather than replace it"
        )
    };
    lacks_layers(path(loader)).or_else(|| (!is_named).then(is_missing))
}

fn warn_once(reason: &str) {
    if !WARNED.swap(true, Ordering::Relaxed) && !is_off() {
        warn_host_only(DeviceApi::OpenCl, reason);
    }
}

/// For the launcher, from inside the start of the loader that has code at `address`.
pub fn loader_starts(address: usize) {
    if process::is_recording()
        && let Some(reason) = library_of(address).and_then(|loader| obstacle(&loader))
    {
        warn_once(&reason);
    }
}

/// For `init()`, which cannot see a loader start, and so looks before and after.
pub(super) fn report_missed_start() {
    if next::is_set()
        || WARNED.load(Ordering::Relaxed)
        || os::variable(process::ENGINE_VARIABLE).is_some()
    {
        return;
    }
    // A loader opens the vendors' libraries when it starts.
    let is_vendor = |name: CString| {
        // SAFETY: the symbol is only looked for.
        let find =
            |library: &Library| unsafe { library.symbol(c"clGetExtensionFunctionAddress") }.ok();
        Library::while_loaded(&name, find)
            .flatten()
            .and_then(library_of)
            .is_some_and(|owner| !is_loader(&owner))
    };
    if let Some(loader) = all().next().filter(|_| got_patch::loaded_names().any(is_vendor)) {
        let too_early =
            "OpenCL started before kernspan::init(); call that first, or use `kernspan run`";
        warn_once(obstacle(&loader).as_deref().unwrap_or(too_early));
    }
}
