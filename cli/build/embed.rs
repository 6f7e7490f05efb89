//! Builds the libraries that the command carries inside it: the one that it injects, the one that it
//! preloads, and the one that C programs link. It carries the signal witness too.
//!
//! Stable cargo cannot depend on a shared library, so this runs a second cargo on wrappers around
//! `kernspan-inject` and `kernspan-c`. Those crates are also build dependencies, which tells us where
//! the sources are. What else they need is downloaded because the command depends on it too.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Outcome, lock};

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

[features]
inject = ["dep:kernspan-inject"]
c = ["dep:kernspan-c"]

[profile.dev]
debug = false
strip = true

[profile.release]
lto = true
codegen-units = 1
strip = true

[workspace]
"#;

pub fn all() -> Outcome<()> {
    println!("cargo::rustc-env=C_LIBRARY_SONAME={SONAME}");
    println!("cargo::rustc-env=C_HEADER_FILE={}/include/kernspan.h", kernspan_c::SOURCES[0].1);
    let folder = path_in("OUT_DIR")?;
    // The variable by which docs.rs says that nothing will be linked. `scripts/check-targets` sets it too.
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    if env::var_os("DOCS_RS").is_some() {
        let empty = folder.join("empty");
        fs::write(&empty, "")?;
        let names = ["LIBRARY", "C_LIBRARY", "PRELOAD", "WITNESS"];
        return names.into_iter().try_for_each(|name| announce(name, &empty));
    }
    write_wrappers(&folder)?;
    lock_versions(&folder)?;
    announce("LIBRARY", &build(&folder, "inject", "release", &[])?)?;

    // It holds the whole engine, which takes minutes to optimise.
    let (profile, soname) = (env::var("PROFILE")?, format!("-Clink-arg=-Wl,-soname,{SONAME}"));
    announce("C_LIBRARY", &build(&folder, "c", &profile, &[&soname])?)?;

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
    let (mut direct, mut folders) = (String::new(), published_folders()?);
    for (sources, wrapper) in
        [(&kernspan_inject::sources()[..], "inject"), (&kernspan_c::SOURCES, "c")]
    {
        let ((name, path), its_dependencies) = sources.split_first().ok_or("no sources")?;
        writeln!(direct, "{name} = {{ path = {path:?}, optional = true }}")?;
        folders.remove(*name);
        folders.extend(its_dependencies.iter().map(|(name, path)| (name.to_string(), path.into())));
        // Writing it again would have the library linked again.
        let source = folder.join(format!("{wrapper}.rs"));
        if !source.exists() {
            fs::write(source, format!("extern crate kernspan_{wrapper};\n"))?;
        }
    }
    // Published crates name each other by version, and must still find these very sources.
    let mut patches = String::new();
    for (name, path) in folders {
        writeln!(patches, "{name} = {{ path = {path:?} }}")?;
    }
    let manifest = format!("{MANIFEST}[dependencies]\n{direct}[patch.crates-io]\n{patches}");
    fs::write(folder.join("Cargo.toml"), manifest)?;
    Ok(())
}

/// Cargo unpacks a registry's crates side by side. In a checkout there are none, and none are needed.
fn published_folders() -> Outcome<BTreeMap<String, PathBuf>> {
    let (name, folder) = kernspan_c::SOURCES[0];
    let (folder, suffix) = (Path::new(folder), concat!("-", env!("CARGO_PKG_VERSION")));
    let Some(registry) = folder.parent().filter(|_| folder.ends_with(format!("{name}{suffix}")))
    else {
        return Ok(BTreeMap::new());
    };
    let ours = |entry: fs::DirEntry| {
        let name = entry.file_name().to_str()?.strip_suffix(suffix)?.to_owned();
        name.starts_with("kernspan").then(|| (name, entry.path()))
    };
    Ok(fs::read_dir(registry)?.flatten().filter_map(ours).collect())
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

fn build(folder: &Path, wrapper: &str, profile: &str, options: &[&str]) -> Outcome<PathBuf> {
    let target = env::var("TARGET")?;
    let outputs = path_in("BUILD_KERNSPAN_LIBRARIES_IN").unwrap_or_else(|_| folder.join("target"));
    let status = Command::new(path_in("CARGO")?)
        .args(["rustc", "--frozen", "--quiet", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .args(["--example", wrapper, "--features", wrapper])
        // ITT, the vendors' libraries and other copies of the probe keep pointers into the library.
        .args(["--", "-Clink-arg=-Wl,-z,nodelete"])
        .args(options)
        .current_dir(folder)
        // The outer build's clippy, and a build folder whose lock it holds, are not for this one.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_TARGET_DIR", &outputs)
        .env("CARGO_BUILD_BUILD_DIR", &outputs)
        .env("CARGO_PROFILE_DEV_PANIC", "unwind")
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        .status()?;
    if !status.success() {
        return Err(format!("kernspan-{wrapper} did not build as a shared library").into());
    }
    let built = outputs.join(format!("{target}/{profile}/examples/lib{wrapper}.so"));
    watch_sources(&built.with_extension("d"), [folder, &outputs])?;
    let copy = folder.join(format!("lib{wrapper}.so"));
    fs::copy(built, &copy)?;
    Ok(copy)
}

/// Has this script run again when a file changes that a Makefile rule lists, unless it is `generated`.
fn watch_sources(rule: &Path, generated: [&Path; 2]) -> Outcome<()> {
    let rule = fs::read_to_string(rule)?.replace("\\ ", "\0");
    for source in rule.split_whitespace().skip(1).map(|it| PathBuf::from(it.replace('\0', " "))) {
        if source.exists() && !generated.iter().any(|folder| source.starts_with(folder)) {
            println!("cargo::rerun-if-changed={}", source.display());
        }
    }
    Ok(())
}

fn announce(name: &str, file: &Path) -> Outcome<()> {
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(file)?);
    println!("cargo::rustc-env={name}_FILE={}", file.display());
    println!("cargo::rustc-env={name}_HASH={:016x}", hasher.finish());
    Ok(())
}
