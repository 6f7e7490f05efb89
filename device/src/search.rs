//! Where vendors' libraries lie that are not on the loader's path.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use kernspan_probe::dynamic::Library;

pub(crate) fn open(path: &Path) -> Result<Library, String> {
    Library::open(&CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?)
}

/// The folders that Python extensions have been loaded from, then those of the active environment.
pub(crate) fn site_packages() -> Vec<PathBuf> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let in_use = maps.lines().filter_map(|line| {
        let end = line.find("/site-packages/").or_else(|| line.find("/dist-packages/"))?
            + "/site-packages".len();
        Some(PathBuf::from(&line[line.find('/')?..end]))
    });
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let libraries = environments
        .filter_map(|prefix| fs::read_dir(Path::new(&prefix).join("lib")).ok())
        .flatten()
        .flatten();
    let pythons = libraries.filter(|entry| entry.file_name().as_bytes().starts_with(b"python3"));

    let mut folders = Vec::new();
    for folder in in_use.chain(pythons.map(|python| python.path().join("site-packages"))) {
        if folder.is_absolute() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}
