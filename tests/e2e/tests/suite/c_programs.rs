//! Builds the C programs in `programs/`, and Intel's sources, which `ittapi-sys` carries.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kernspan_probe::dynamic::Library;
use kernspan_tests::{component, in_repository};

/// Intel's ITT sources.
pub static ITT: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "metadata",
        "--format-version=1",
        "--offline",
        "--filter-platform=x86_64-unknown-linux-gnu",
    ]);
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|package| package["name"] == "ittapi-sys");
    Path::new(package.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("c-library")
});

pub fn program(name: &str) -> PathBuf {
    in_repository("tests/e2e/programs").join(name)
}

/// A path in one of NVIDIA's wheels for CUDA 13.
pub fn nvidia(wheel: &str, path: &str) -> PathBuf {
    component("cuda").join(format!("nvidia-{wheel}/nvidia/cu13/{path}"))
}

pub fn compile_library(sources: &[PathBuf], output: &Path) {
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "-Wl,-Bsymbolic,-z,now,-z,relro", "-o"])
        .arg(output)
        .args(sources);
    compiler.arg(format!("-Wl,-soname,{}", output.file_name().unwrap().display()));
    let headers = ["nvtx-13.0.85", "nvml-dev-13.5.79"].map(|wheel| nvidia(wheel, "include"));
    for folder in [ITT.join("include"), ITT.join("src/ittnotify")].into_iter().chain(headers) {
        compiler.arg("-I").arg(folder);
    }
    assert!(compiler.status().unwrap().success());
}

/// A function of a library that a test has built or installed.
///
/// # Safety
///
/// `F` must be its type.
pub unsafe fn function<F: Copy>(library: &CStr, name: &CStr) -> F {
    // SAFETY: the caller's promise is the same.
    unsafe { Library::open(library).unwrap().symbol(name).unwrap() }
}
