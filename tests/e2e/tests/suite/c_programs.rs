//! Builds the C programs in `programs/`, and Intel's sources, which `ittapi-sys` carries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kernspan_tests::in_repository;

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

pub fn compile_library(sources: &[PathBuf], output: &Path) {
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wl,-Bsymbolic", "-o"]).arg(output).args(sources);
    for folder in ["include", "src/ittnotify"] {
        compiler.arg("-I").arg(ITT.join(folder));
    }
    assert!(compiler.status().unwrap().success());
}
