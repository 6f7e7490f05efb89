//! Builds the libraries that the command carries inside it: the one that it injects, the one that it
//! preloads, and the one that C programs link. It carries the signal witness too.
//!
//! Stable cargo cannot depend on a shared library, so this runs a second cargo on wrappers around
//! `kernspan-inject` and `kernspan-c`. Those crates are also build dependencies, which tells us where
//! the sources are, has them downloaded, and runs this script again when they change.

#[path = "build/lock.rs"]
mod lock;

use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SONAME: &str = "libkernspan.so.0";

/// A package has only one library, but any number of examples.
const MANIFEST: &str = r#"
[package]
name = "kernspan-libraries"
edition = "2024"

[[example]]
name = "inject"
path = "inject.rs"
crate-type = ["cdylib"]

[[example]]
name = "c"
path = "c.rs"
crate-type = ["cdylib"]

[profile.release]
lto = true
codegen-units = 1
strip = true

[workspace]
"#;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = path_in("OUT_DIR")?;
    write_wrappers(&folder)?;
    lock_versions(&folder)?;
    announce("LIBRARY", &build(&folder, "inject", &[])?)?;

    announce("C_LIBRARY", &build(&folder, "c", &[&format!("-Clink-arg=-Wl,-soname,{SONAME}")])?)?;
    println!("cargo::rustc-env=C_LIBRARY_SONAME={SONAME}");
    println!("cargo::rustc-env=C_HEADER_FILE={}/include/kernspan.h", kernspan_c::SOURCES[0].1);

    let shared = ["-shared", "-nostdlib", "-fno-stack-protector"];
    announce("PRELOAD", &compile(&folder, "preload", &shared)?)?;
    announce("WITNESS", &compile(&folder, "witness", &[])?)
}

fn compile(folder: &Path, name: &str, options: &[&str]) -> Outcome<PathBuf> {
    let (source, output) = (format!("src/{name}.c"), folder.join(name));
    println!("cargo::rerun-if-changed={source}");
    let compiler = cc::Build::new().debug(false).opt_level(2).warnings(false).try_get_compiler()?;
    let mut command = compiler.to_command();
    if !command.args(options).args(["-s", &source, "-o"]).arg(&output).status()?.success() {
        return Err(format!("{source} did not compile").into());
    }
    Ok(output)
}

fn write_wrappers(folder: &Path) -> Outcome<()> {
    let (mut direct, mut patches) = (String::new(), String::new());
    for (sources, wrapper) in
        [(&kernspan_inject::sources()[..], "inject"), (&kernspan_c::SOURCES, "c")]
    {
        let ((name, path), its_dependencies) = sources.split_first().ok_or("no sources")?;
        writeln!(direct, "{name} = {{ path = {path:?} }}")?;
        // Published crates name each other by version, and must still find these very sources.
        for (name, path) in its_dependencies {
            writeln!(patches, "{name} = {{ path = {path:?} }}")?;
        }
        fs::write(
            folder.join(format!("{wrapper}.rs")),
            format!("extern crate kernspan_{wrapper};\n"),
        )?;
    }
    let manifest = format!("{MANIFEST}[dependencies]\n{direct}[patch.crates-io]\n{patches}");
    fs::write(folder.join("Cargo.toml"), manifest)?;
    Ok(())
}

fn lock_versions(folder: &Path) -> Outcome<()> {
    let lock = lock::find(&path_in("CARGO_MANIFEST_DIR")?);
    lock.iter().for_each(|lock| println!("cargo::rerun-if-changed={}", lock.display()));
    let text = lock.map(fs::read_to_string).transpose()?.unwrap_or_default();
    let strays = lock::adopt(&path_in("CARGO")?, &text, folder, &env::var("TARGET")?)?;
    if !strays.is_empty() {
        let strays = strays.join(", ");
        println!(
            "cargo::warning=the embedded libraries use {strays}, which Cargo.lock does not have; build with --locked"
        );
    }
    Ok(())
}

fn path_in(variable: &str) -> Outcome<PathBuf> {
    Ok(env::var_os(variable).ok_or_else(|| format!("{variable} is not set"))?.into())
}

fn build(folder: &Path, wrapper: &str, options: &[&str]) -> Outcome<PathBuf> {
    let target = env::var("TARGET")?;
    let status = Command::new(path_in("CARGO")?)
        .args(["rustc", "--release", "--frozen", "--quiet", "--target-dir=target"])
        .args(["--target", &target, "--example", wrapper])
        // ITT, the vendors' libraries and other copies of the probe keep pointers into the library.
        .args(["--", "-Clink-arg=-Wl,-z,nodelete"])
        .args(options)
        .current_dir(folder)
        // The outer build's clippy, and a build folder whose lock it holds, are not for this one.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_BUILD_BUILD_DIR", folder.join("target"))
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        .status()?;
    if !status.success() {
        return Err(format!("kernspan-{wrapper} did not build as a shared library").into());
    }
    Ok(folder.join(format!("target/{target}/release/examples/lib{wrapper}.so")))
}

fn announce(name: &str, file: &Path) -> Outcome<()> {
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(file)?);
    println!("cargo::rustc-env={name}_FILE={}", file.display());
    println!("cargo::rustc-env={name}_HASH={:016x}", hasher.finish());
    Ok(())
}
