//! Builds `libkernspan.so` and the library to preload, which the command carries inside it.
//!
//! Stable cargo cannot depend on a shared library, so this runs a second cargo on a wrapper around
//! `kernspan-inject`. That crate is also a build dependency, which tells us where the sources are,
//! has them downloaded, and runs this script again when they change.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const MANIFEST: &str = r#"
[package]
name = "libkernspan"
edition = "2024"

[lib]
name = "kernspan"
path = "lib.rs"
crate-type = ["cdylib"]

[profile.release]
lto = true
codegen-units = 1
strip = true

[workspace]
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let target = env::var("TARGET")?;

    let sources = kernspan_inject::sources();
    let (inject, its_dependencies) = sources.split_first().ok_or("no sources")?;
    let mut manifest =
        format!("{MANIFEST}[dependencies]\n{} = {{ path = {:?} }}\n", inject.0, inject.1);
    // Published crates name each other by version, and must still find these very sources.
    manifest.push_str("[patch.crates-io]\n");
    for (name, path) in its_dependencies {
        writeln!(manifest, "{name} = {{ path = {path:?} }}")?;
    }
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("lib.rs"), "extern crate kernspan_inject;\n")?;
    // An old lock file could name versions that are no longer downloaded.
    let _ = fs::remove_file(folder.join("Cargo.lock"));

    let status = Command::new(env::var_os("CARGO").ok_or("CARGO is not set")?)
        .args([
            "rustc",
            "--release",
            "--offline",
            "--quiet",
            "--target",
            &target,
            "--target-dir=target",
        ])
        // ITT and the vendors' libraries keep pointers into the library.
        .args(["--", "-Clink-arg=-Wl,-z,nodelete"])
        .current_dir(&folder)
        // The outer build's clippy, and a build folder whose lock it holds, are not for this one.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_BUILD_BUILD_DIR", folder.join("target"))
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        .status()?;
    if !status.success() {
        return Err("libkernspan.so did not build".into());
    }

    announce("LIBRARY", &folder.join("target").join(target).join("release/libkernspan.so"))?;

    println!("cargo::rerun-if-changed=src/preload.c");
    let preload = folder.join("preload.so");
    let compiler = cc::Build::new().debug(false).opt_level(2).warnings(false).try_get_compiler()?;
    let options = ["-shared", "-nostdlib", "-fno-stack-protector", "-s", "src/preload.c", "-o"];
    if !compiler.to_command().args(options).arg(&preload).status()?.success() {
        return Err("the library to preload did not compile".into());
    }
    announce("PRELOAD", &preload)
}

fn announce(name: &str, file: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(file)?);
    println!("cargo::rustc-env={name}_FILE={}", file.display());
    println!("cargo::rustc-env={name}_HASH={:016x}", hasher.finish());
    Ok(())
}
