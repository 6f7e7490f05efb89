//! Finds the PTI that the program has loaded, or that its environment has.

use std::env;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use kernspan_probe::dynamic::Library;
use level_zero_sys::pti::LIBRARY_NAMES;

use super::loader::Loader;
use crate::search;

/// What PTI's wheels need from beside them, each after those that it needs. They have no run path.
const NEIGHBOURS: [&str; 4] = ["libintlc.so.5", "libimf.so", "libsvml.so", "libirng.so"];

/// PyTorch brings its own, and a process has room for one.
pub(super) fn loaded_pti() -> Option<Library> {
    LIBRARY_NAMES.into_iter().find_map(Library::if_loaded)
}

/// Whether this is a library that does PTI's work, and which its view library loads.
pub(super) fn is_core(path: &CStr) -> bool {
    path.to_bytes().ends_with(b"/libpti.so")
}

pub(super) fn pti() -> Result<Library, String> {
    let on_path = || LIBRARY_NAMES.into_iter().find_map(|name| Library::open(name).ok());
    if let Some(library) = loaded_pti().or_else(on_path) {
        return Ok(library);
    }
    let names = LIBRARY_NAMES.map(|name| OsStr::from_bytes(name.to_bytes()));
    let mut paths = folders().into_iter().flat_map(|folder| names.map(|name| folder.join(name)));
    let opened = match paths.find(|path| path.is_file()) {
        Some(path) => {
            NEIGHBOURS.iter().for_each(|name| drop(search::open(&path.with_file_name(name))));
            drop(super::alias::load(&path.with_file_name("libxptifw.so")));
            search::open(&path)
        }
        None => Library::open(LIBRARY_NAMES[0]),
    };
    opened.map_err(|reason| {
        format!("{reason}; `pip install intel-pti intel-cmplr-lib-rt` in the program's environment, or add PTI's folder to LD_LIBRARY_PATH")
    })
}

/// The `lib` folders of the Python environments in use, where Intel's wheels put their libraries,
/// and the loader's own.
fn folders() -> Vec<PathBuf> {
    let pythons = search::site_packages().into_iter().map(|site| site.join("../.."));
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let loader = Loader::if_loaded().and_then(|loader| Some(loader.0.path()?.parent()?.to_owned()));
    let folders =
        pythons.chain(prefixes.map(|prefix| Path::new(&prefix).join("lib"))).chain(loader);
    folders.filter(|folder| folder.is_absolute()).collect()
}
