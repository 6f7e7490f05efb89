//! What a session changes in its process must disturb no library and no thread.

use std::ffi::{CStr, CString, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

use kernspan::task;
use kernspan_probe::got_patch::{self, Patch};
use kernspan_probe::os;
use kernspan_tests::Program;

use super::FILE;
use crate::OPS;
use crate::c_programs::function;

/// Builds `plugin.so`, whose functions call the C library's. `binding` is `lazy` or `now`.
fn with_plugin(program: Program, binding: &str) -> Program {
    let source = "#include <signal.h>\n#include <unistd.h>
                  int ask(void) { return getppid(); }
                  void leave(void) { _exit(signal(SIGTERM, SIG_DFL) == SIG_DFL ? 7 : 8); }";
    std::fs::write(program.folder().join("plugin.c"), source).unwrap();
    let mut compiler = std::process::Command::new("cc");
    compiler.args(["-shared", "-fPIC", "plugin.c", "-o", "plugin.so"]);
    compiler.arg(format!("-Wl,-z,relro,-z,{binding}")).current_dir(program.folder());
    assert!(compiler.status().unwrap().success());
    program
}

#[test]
fn a_patched_library_can_still_be_unloaded() {
    let program = Program::new(|| {
        let is_mapped =
            || std::fs::read_to_string("/proc/self/maps").unwrap().contains("plugin.so");
        // SAFETY: the name is a C string, and the library runs no code.
        let plugin = unsafe { libc::dlopen(c"./plugin.so".as_ptr(), libc::RTLD_NOW) };
        let _session = kernspan::init().unwrap();
        assert!(is_mapped());
        // SAFETY: nothing of it is in use.
        unsafe { libc::dlclose(plugin) };
        assert!(!is_mapped());
    });
    with_plugin(program, "now").run_alone().succeeded();
}

#[test]
fn a_library_is_patched_however_late_it_is_loaded_or_bound() {
    let program = Program::new(|| {
        // SAFETY: the function has this type.
        let load = || unsafe { function::<extern "C" fn()>(c"./plugin.so", c"leave") };
        let early = (std::env::var("LOADED").unwrap() == "before").then(load);
        let _session = kernspan::builder().output(FILE).init().unwrap();
        drop(task!(OPS, "op"));
        early.unwrap_or_else(load)();
    });
    for (loaded, binding) in [("before", "lazy"), ("before", "now"), ("after", "now")] {
        let program = with_plugin(program.clone(), binding);
        let outcome = program.finish(program.command(&[]).env("LOADED", loaded), FILE);
        assert_eq!((outcome.status.code(), &outcome.trace_so_far().shape()[..]), (Some(7), "op"));
    }
}

#[test]
fn threads_that_patch_one_sealed_page_do_not_seal_it_under_each_other() {
    extern "C" fn replacement() -> c_int {
        -7
    }
    let program = Program::new(|| {
        // SAFETY: the function has this type.
        let ask = unsafe { function::<extern "C" fn() -> c_int>(c"./plugin.so", c"ask") };
        let (original, ours) =
            (libc::getppid as *const () as usize, replacement as *const () as usize);
        let patch = |from, to| {
            let is_plugin = |path: &CStr| path == c"./plugin.so";
            // SAFETY: both functions have the same type.
            unsafe { got_patch::patch_callers(&[Patch { name: None, from, to }], is_plugin) };
        };
        let flip = || (0..3_000).for_each(|_| (patch(ours, original), patch(original, ours)).0);
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(flip)));
        assert_eq!(ask(), -7);
    });
    with_plugin(program, "now").run().succeeded();
}

#[test]
fn our_variables_are_set_safely_beside_threads_that_read_or_set_theirs() {
    const COUNT: usize = 1_000;
    let program = Program::new(|| {
        let set_ours = |prefix| {
            (0..COUNT).for_each(|n| os::set_variable(&format!("{prefix}{n}"), "1".as_ref()))
        };
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    // SAFETY: the name is a C string, and only the code under test sets variables.
                    assert!(!unsafe { libc::getenv(c"PATH".as_ptr()) }.is_null());
                }
            });
            set_ours("FIRST_");
            is_done.store(true, Ordering::Relaxed);
        });
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for name in (0..COUNT).map(|n| CString::new(format!("THEIRS_{n}")).unwrap()) {
                    // SAFETY: these are C strings, and no thread reads variables meanwhile.
                    unsafe { libc::setenv(name.as_ptr(), c"1".as_ptr(), 1) };
                }
            });
            set_ours("SECOND_");
        });
        for prefix in ["FIRST_", "SECOND_", "THEIRS_"] {
            assert_eq!(
                std::env::vars().filter(|(name, _)| name.starts_with(prefix)).count(),
                COUNT
            );
        }
    });
    // Freed memory is overwritten, so that a reader of it would crash.
    program.env("MALLOC_PERTURB_", "165").run().succeeded();
}
