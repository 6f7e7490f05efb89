//! Builds the forwarder that `init()` loads from memory.

fn main() {
    println!("cargo::rerun-if-changed=src/forwarder.c");
    #[cfg(feature = "linked")]
    {
        let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
        let mut compiler = cc::Build::new().debug(false).opt_level(2).get_compiler().to_command();
        // Room for any path, which `forwarder.rs` writes over it.
        compiler
            .arg(format!("-Wl,-soname,{}", "@".repeat(4096)))
            .args(["-shared", "-nostdlib", "-s", "src/forwarder.c", "-o"])
            .arg(out.join("forwarder.so"));
        let status = compiler.status().expect("the C compiler cannot be started");
        assert!(status.success(), "the ITT forwarder did not compile: {compiler:?}");
    }
}
