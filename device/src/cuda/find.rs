//! Finds the libcupti that the program has loaded, or would load.
//!
//! The dynamic loader loads only one library of each name. If we loaded a different version first,
//! the program would get ours.

use std::env;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use kernspan_probe::dynamic::Library;

use super::driver;
use crate::search::{open, site_packages};

const VARIABLE: &str = "KERNSPAN_CUPTI";
const MAJOR_VERSIONS: [u32; 2] = [13, 12];

fn named() -> Option<OsString> {
    env::var_os(VARIABLE).filter(|path| !path.is_empty())
}

fn if_loaded(library: &str, major: u32) -> Option<Library> {
    Library::if_loaded(&CString::new(format!("{library}.so.{major}")).ok()?)
}

/// What [`cupti`] would give, if that has been loaded.
pub(super) fn loaded() -> Option<Library> {
    match named() {
        Some(path) => Library::if_loaded(&CString::new(path.into_vec()).ok()?),
        None => MAJOR_VERSIONS.into_iter().find_map(|major| if_loaded("libcupti", major)),
    }
}

pub(super) fn cupti() -> Result<Library, String> {
    if let Some(path) = named() {
        return open(Path::new(&path)).map_err(|reason| format!("{VARIABLE} is wrong: {reason}"));
    }
    if let Some(library) = loaded() {
        return Ok(library);
    }
    let newest = driver::major_version().unwrap_or(MAJOR_VERSIONS[0]);
    let mut majors: Vec<u32> =
        MAJOR_VERSIONS.into_iter().filter(|major| *major <= newest).collect();
    majors.sort_by_key(|major| if_loaded("libcudart", *major).is_none());
    let site_packages = site_packages();
    let in_version = |major: &u32| {
        let runtime = if_loaded("libcudart", *major).and_then(Library::path);
        let folders = folders(*major, runtime.as_deref().and_then(Path::parent), &site_packages);
        folders
            .into_iter()
            .find_map(|folder| open(&folder.join(format!("libcupti.so.{major}"))).ok())
    };
    majors.iter().find_map(in_version).ok_or_else(|| {
        let package = if newest >= 13 { "nvidia-cuda-cupti" } else { "nvidia-cuda-cupti-cu12" };
        format!("found no libcupti for CUDA 12 or 13; `pip install {package}`, or install the CUDA toolkit, or set {VARIABLE} to the library's path")
    })
}

/// In order: beside the program's CUDA runtime, its pip wheels, the loader's path, and toolkits.
fn folders(major: u32, runtime: Option<&Path>, site_packages: &[PathBuf]) -> Vec<PathBuf> {
    const IN_TOOLKIT: [&str; 3] = ["lib64", "extras/CUPTI/lib64", "lib"];
    let wheels = [format!("nvidia/cu{major}/lib"), "nvidia/cuda_cupti/lib".to_owned()];
    let beside_runtime = [".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64"];
    let named_toolkits =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let toolkits = named_toolkits
        .map(PathBuf::from)
        .chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));

    let mut folders = Vec::new();
    folders.extend(
        runtime.into_iter().flat_map(|runtime| beside_runtime.map(|folder| runtime.join(folder))),
    );
    folders.extend(
        site_packages.iter().flat_map(|site| wheels.iter().map(|folder| site.join(folder))),
    );
    folders.push(PathBuf::new());
    folders.extend(
        toolkits
            .filter(|toolkit| toolkit.is_absolute())
            .flat_map(|toolkit| IN_TOOLKIT.map(|folder| toolkit.join(folder))),
    );
    folders
}
