//! A program that cargo builds outside the repository, and that runs with no launcher.

use std::fs;
use std::process::Command;

use kernspan_tests::{Program, in_repository};

use crate::c_programs::{ITT, compile_library, program};
use crate::{level_zero_start, opencl};

const ITT_LIBRARY: &str = r#"
#include <ittnotify.h>
int round_trip(void) {
    __itt_domain *domain = __itt_domain_create("library");
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("task"));
    __itt_task_end(domain);
    return 0;
}"#;

pub const ROUND_TRIPS: &str =
    "ITT(task), Level Zero(copy H2D, copy D2H), OpenCL(copy H2D, copy D2H)";

/// Gives it three libraries, each with a function `round_trip`.
pub fn with_round_trips(traced: Program) -> Program {
    let traced = opencl::on_pocl(traced.on_soft_gpu());
    let folder = traced.folder();
    fs::write(folder.join("itt.c"), ITT_LIBRARY).unwrap();
    let sources = [folder.join("itt.c"), ITT.join("src/ittnotify/ittnotify_static.c")];
    compile_library(&sources, &folder.join("itt.so"));
    level_zero_start::compile_client(&folder.join("level_zero.so"));
    traced
}

#[test]
fn the_crate_and_init_alone_get_itt_level_zero_and_opencl() {
    let traced = with_round_trips(Program::external(["./outside"]));
    let folder = traced.folder();
    let manifest = format!(
        "[package]\nname = 'outside'\nedition = '2024'\n[dependencies]\nkernspan.path = {:?}\n\
         [profile.dev]\ndebug = 'line-tables-only'\n",
        in_repository("sdk").canonicalize().unwrap()
    );
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(folder.join("src")).unwrap();
    fs::copy(program("outside.rs"), folder.join("src/main.rs")).unwrap();
    // The same versions in the same folder, so that most dependencies are built already.
    fs::copy(in_repository("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let target = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    let built = cargo
        .args(["build", "--offline", "--target-dir"])
        .arg(target)
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    fs::copy(target.join("debug/outside"), folder.join("outside")).unwrap();
    assert_eq!(traced.run_alone().trace().without_calls().shape(), ROUND_TRIPS);
}
