//! Builds the forwarder that `init()` loads from memory, and names it so that `dlopen` finds it.

const SONAME: &str = "libkernspan-forwarder.so";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/forwarder.c");
    println!("cargo::rustc-env=FORWARDER_SONAME={SONAME}");
    #[cfg(feature = "linked")]
    {
        let output = format!("{}/forwarder.so", std::env::var("OUT_DIR")?);
        let options =
            ["-shared", "-nostdlib", "-s", &format!("-Wl,-soname,{SONAME}"), "-o", &output];
        let compiler = cc::Build::new().debug(false).opt_level(2).try_get_compiler()?;
        if !compiler.to_command().args(options).arg("src/forwarder.c").status()?.success() {
            return Err("the CUDA forwarder did not compile".into());
        }
    }
    Ok(())
}
