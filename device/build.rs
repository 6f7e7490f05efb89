//! Builds the forwarder that `init()` loads from memory, and names it so that `dlopen` finds it.

const SONAME: &str = "libkernspan-forwarder.so";

#[path = "src/entry_points.rs"]
mod entry_points;

/// Each entry point becomes a C function that calls through a pointer, which `forwarder.rs` sets.
macro_rules! c_source {
    ($($name:ident $parameters:tt else $status:literal => $function:path;)*) => {
        concat!(
            "#define FORWARD(name, status) int (*name##_target)(void *, void *, void *, void *); \
             int name(void *a, void *b, void *c, void *d) { return name##_target ? name##_target(a, b, c, d) : status; }\n",
            $("FORWARD(", stringify!($name), ", ", $status, ")\n"),*
        )
    };
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=FORWARDER_SONAME={SONAME}");
    let source = format!("{}/forwarder.c", std::env::var("OUT_DIR")?);
    std::fs::write(&source, entry_points!(c_source))?;
    #[cfg(feature = "linked")]
    {
        let output = format!("{source}.so");
        let options =
            ["-shared", "-nostdlib", "-s", &format!("-Wl,-soname,{SONAME}"), "-o", &output];
        let compiler = cc::Build::new().debug(false).opt_level(2).try_get_compiler()?;
        if !compiler.to_command().args(options).arg(&source).status()?.success() {
            return Err("the forwarder did not compile".into());
        }
    }
    Ok(())
}
