//! However and whenever a program starts Level Zero, it is traced, or one line says why not.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, ptr};

use kernspan::task;
use kernspan_gpu_client::{Gpu, soft_gpu};
use kernspan_probe::dynamic::Library;
use kernspan_tests::{Outcome, Program, Trace, component};

use crate::c_programs::{compile_library, function, program};
use crate::device_calls::assert_each_work_has_its_call;
use crate::level_zero::{assert_named_after_parents, launch, stream};
use crate::{OPS, in_session};

mod npu;

const LOADER: &CStr = c"libze_loader.so.1";
const PTI: &CStr = c"libpti_view.so.1";
const LOADER_FILES: [&str; 3] = ["libze_loader.so.1", "libze_tracing_layer.so.1", "libstdc++.so.6"];

fn installed(file: &str) -> PathBuf {
    component("level-zero").join("lib").join(file)
}

/// Leaves only these files of the component on the library path, and then the `others`.
fn with_only(traced: Program, files: &[&str], others: &[PathBuf]) -> Program {
    let lib = traced.folder().join("lib");
    fs::create_dir(&lib).unwrap();
    files.iter().for_each(|file| symlink(installed(file), lib.join(file)).unwrap());
    traced.env("LD_LIBRARY_PATH", env::join_paths([&lib].into_iter().chain(others)).unwrap())
}

pub fn with_oldest_pti(traced: Program) -> Program {
    let folders = ["oldest-pti", "oneapi"].map(|name| component(name).join("lib"));
    with_only(traced, &[&LOADER_FILES[..], &["libxptifw.so"]].concat(), &folders)
}

pub fn compile_client(output: &Path) {
    compile_library(&[program("level_zero_client.c"), installed("libze_loader.so.1")], output);
}

fn work(name: &str) {
    drop((task!(OPS, name), launch(&mut stream(), name)));
}

fn shape(outcome: &Outcome) -> String {
    outcome.trace().without_calls().shape()
}

fn is_mapped(library: &str) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains(library)
}

#[test]
fn the_launcher_gets_the_first_operation_of_a_linked_program() {
    let client = || Program::external(["./client"]).on_soft_gpu();
    for (client, options) in
        [(client(), &[][..]), (with_oldest_pti(client()), &[]), (client(), &["-fsanitize=address"])]
    {
        let mut compiler = Command::new("cc");
        compiler.args([program("level_zero_client.c"), installed("libze_loader.so.1")]);
        compiler
            .args(options)
            .args(["-Wl,--allow-shlib-undefined", "-o"])
            .arg(client.folder().join("client"));
        assert!(compiler.status().unwrap().success());
        let trace = client.env("ASAN_OPTIONS", "detect_leaks=0").run_launched().trace();
        assert_each_work_has_its_call(&trace);
        let work = trace.spans.iter().filter(|span| span.attributes["gpu.api"] == "level_zero");
        assert_eq!(work.map(|span| &span.name).collect::<Vec<_>>(), ["copy H2D", "copy D2H"]);
    }
}

#[test]
fn the_launcher_gets_the_first_operation_of_a_program_that_opens_the_loader() {
    let program = Program::new(|| {
        assert_eq!(Gpu::count().unwrap(), 1);
        assert!(!is_mapped("libpti"), "listing devices has loaded PTI");
        work("first");
    });
    assert_eq!(shape(&program.on_soft_gpu().run_launched()), "first(first)");
}

#[test]
fn dpctl_is_traced_on_both_adapters_with_pti_in_its_environment() {
    let (python, oneapi) = (component("venv").join("bin/python"), component("oneapi"));
    let script = Program::external([python, program("sycl_copies.py")]).on_soft_gpu();
    // As after `pip install`, PTI is not on the library path.
    let mut script = with_only(script, &LOADER_FILES, &[oneapi.join("lib")])
        .env("VIRTUAL_ENV", component("level-zero"))
        .env("PYTHONPATH", oneapi.join("lib/python3/site-packages"));
    for second_adapter in ["0", "1"] {
        script = script.env("SYCL_UR_USE_LEVEL_ZERO_V2", second_adapter);
        let outcome = script.run_launched();
        assert_each_work_has_its_call(&outcome.trace());
        assert_eq!(
            shape(&outcome),
            "upload(copy H2D), move(copy D2D), download(copy D2H), clear(fill)"
        );
        assert!(!outcome.stderr.contains("lost"), "{}", outcome.stderr);
    }
}

#[test]
fn a_process_that_never_uses_level_zero_loads_none_of_it() {
    let script =
        "cat /proc/self/maps; echo \"mask=$ZE_ENABLE_TRACING_LAYER\"; echo \"preload=$LD_PRELOAD\"";
    let program =
        Program::external(["sh", "-c", script]).on_soft_gpu().env("LD_PRELOAD", "libm.so.6");
    let outcome = program.run_launched();
    let ours = outcome.stdout.lines().filter_map(|line| line.rsplit_once("/libkernspan-"));
    assert!(
        ours.clone().count() > 0 && ours.into_iter().all(|(_, file)| file.starts_with("preload-"))
    );
    assert!(!["libze_", "libpti", "soft_gpu"].iter().any(|name| outcome.stdout.contains(name)));
    assert_eq!(outcome.succeeded().printed("mask"), "");
    assert!(outcome.printed("preload").starts_with("libm.so.6:"));
}

#[test]
fn an_affinity_mask_that_is_set_after_we_start_still_counts() {
    let program = in_session(|| {
        assert!(!["libze_loader", "libpti", "soft_gpu"].into_iter().any(is_mapped));
        // SAFETY: no other thread reads the environment now.
        unsafe { env::set_var("ZE_AFFINITY_MASK", "2") };
        assert_eq!(Gpu::count().unwrap(), 1);
        work("masked");
    });
    for outcome in program.on_soft_gpu().env(soft_gpu::DEVICES_VARIABLE, "3").run_both() {
        let trace = outcome.trace();
        let kernel = trace.named("masked").last().unwrap();
        assert_eq!(kernel.attributes["gpu.device.name"], "kernspan software GPU 2");
    }
}

#[test]
fn init_may_come_after_the_program_has_started_level_zero_and_may_come_twice() {
    let program = Program::new(|| {
        let mut stream = stream();
        for file in ["first.otlp", "second.otlp"] {
            let _session = kernspan::builder().output(file).init().unwrap();
            drop((task!(OPS, "op"), launch(&mut stream, "op")));
            stream.synchronize().unwrap();
        }
    });
    let program = program.on_soft_gpu();
    program.run().succeeded();
    for file in ["first.otlp", "second.otlp"] {
        assert_named_after_parents(&Trace::read(&program.folder().join(file)), 1);
    }
    assert_named_after_parents(&program.run_launched().trace(), 2);
}

/// Calls each way to initialise that `$LATER` names, as a second library would.
fn initialise_again() {
    #[repr(C)]
    struct DriverTypes(u32, *const c_void, u32);
    type InitDrivers = extern "C" fn(&mut u32, *mut c_void, &DriverTypes) -> u32;
    // SAFETY: the functions have these types.
    unsafe {
        match env::var("LATER").unwrap().as_str() {
            "zeInit" => function::<extern "C" fn(u32) -> u32>(LOADER, c"zeInit")(0),
            "zesInit" => function::<extern "C" fn(u32) -> u32>(LOADER, c"zesInit")(0),
            _ => function::<InitDrivers>(LOADER, c"zeInitDrivers")(
                &mut 0,
                ptr::null_mut(),
                &DriverTypes(0x20021, ptr::null(), 1),
            ),
        };
    }
}

#[test]
fn a_second_library_may_initialise_later() {
    let program = Program::new(|| {
        let _early = env::var("FIRST").unwrap().eq("program").then(stream);
        let _session = kernspan::init().unwrap();
        work("before");
        initialise_again();
        work("after");
    });
    let mut program = program.on_soft_gpu();
    for first in ["kernspan", "program"] {
        for later in ["zeInit", "zeInitDrivers", "zesInit"] {
            program = program.env("FIRST", first).env("LATER", later);
            let [alone, launched] = program.run_both();
            assert_eq!(shape(&launched), "before(before), after(after)", "{first} {later}");
            if (first, later) == ("program", "zesInit") {
                alone.said_once("a late zesInit has switched the loader's tracing off; call");
                assert_eq!(shape(&alone), "before(before), after");
            } else {
                assert_eq!(shape(&alone), "before(before), after(after)", "{first} {later}");
                assert!(!alone.stderr.contains("Level Zero"), "{first} {later}: {}", alone.stderr);
            }
        }
    }
}

#[test]
fn a_loader_with_no_driver_is_harmless() {
    let program = in_session(|| {
        let _op = task!(OPS, "op");
        assert!(Gpu::open(0).is_err());
    });
    for outcome in program.env("LD_LIBRARY_PATH", component("level-zero").join("lib")).run_both() {
        assert_eq!(outcome.trace().shape(), "op");
    }
}

#[test]
fn whatever_is_missing_is_said_once_with_its_cure() {
    let program = || in_session(|| work("op")).on_soft_gpu();
    let [loader, _, cxx] = LOADER_FILES;
    let no_xpti = [&LOADER_FILES[..], &["libpti_view.so.1", "pti"]].concat();
    for (program, message) in [
        (with_only(program(), &LOADER_FILES, &[]), "`pip install intel-pti"),
        (with_only(program(), &no_xpti, &[]), "PTI needs libxptifw"),
        (with_only(program(), &[loader, cxx], &[]), "install the loader's tracing layer"),
        (program().env("ZE_ENABLE_TRACING_LAYER", "0"), "ZE_ENABLE_TRACING_LAYER is set to"),
    ] {
        for outcome in program.run_both() {
            assert_eq!(outcome.said_once(message).trace().shape(), "op");
        }
    }
}

#[test]
fn a_plugin_that_hides_from_the_launcher_is_reported_and_the_cure_works() {
    let program = in_session(|| {
        // SAFETY: the name is a C string, and the library is the test's own.
        unsafe { libc::dlopen(c"./client.so".as_ptr(), libc::RTLD_NOW | libc::RTLD_DEEPBIND) };
        let _op = task!(OPS, "op");
        // SAFETY: the function has this type.
        let round_trip =
            unsafe { function::<extern "C" fn() -> i32>(c"./client.so", c"round_trip") };
        assert_eq!(round_trip(), 0);
    });
    compile_client(&program.folder().join("client.so"));
    let program = program.on_soft_gpu();
    assert_eq!(
        shape(program.run_launched().said_once("add libze_loader.so.1 to LD_PRELOAD")),
        "op"
    );
    assert_eq!(shape(&program.run_alone()), "op(copy H2D, copy D2H)");
    let program = program.env("LD_PRELOAD", "libze_loader.so.1");
    assert_eq!(shape(&program.run_launched()), "op(copy H2D, copy D2H)");
}

#[test]
fn a_loader_that_is_off_the_library_path_needs_the_launcher_or_to_come_first() {
    let program = Program::new(|| {
        let path = CString::new(installed(LOADER_FILES[0]).as_os_str().as_encoded_bytes()).unwrap();
        let open = || Library::open(&path).unwrap();
        let _early = env::var_os("LOADER_FIRST").map(|_| open());
        let _session = kernspan::init().unwrap();
        open();
        work("op");
    });
    let program = program.on_soft_gpu().env("LD_LIBRARY_PATH", "");
    let [alone, launched] = program.run_both();
    assert_eq!(shape(alone.said_once("or use `kernspan run`")), "op");
    assert_eq!(shape(&launched), "op(op)");
    assert_eq!(shape(&program.env("LOADER_FIRST", "1").run_alone()), "op(op)");
}

#[test]
fn another_client_of_pti_gets_its_records_on_its_own_clock() {
    use std::sync::atomic::{AtomicU64, Ordering};
    use std::time::{SystemTime, UNIX_EPOCH};

    use level_zero_sys::pti;

    static KERNEL_START: AtomicU64 = AtomicU64::new(0);
    unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize) {
        // SAFETY: PTI passes the addresses of its two variables.
        unsafe { (*buffer, *size) = (vec![0u64; 512].leak().as_mut_ptr().cast(), 4096) };
    }
    unsafe extern "C" fn take(buffer: *mut u8, _: usize, used: usize) {
        if used > 0 {
            // SAFETY: only kernels are enabled, so the buffer begins with the record of one.
            let kernel = unsafe { &*buffer.cast::<pti::RecordKernel>() };
            KERNEL_START.store(kernel.start_timestamp, Ordering::Relaxed);
        }
    }
    let program = in_session(|| {
        if env::var("FIRST").unwrap() == "kernspan" {
            work("ours");
        }
        // SAFETY: the functions have these types, and no other thread launches during the flush.
        unsafe {
            assert_eq!(
                function::<pti::ViewSetCallbacks>(PTI, c"ptiViewSetCallbacks")(lend, take),
                0
            );
            assert_eq!(
                function::<pti::ViewEnable>(PTI, c"ptiViewEnable")(pti::VIEW_DEVICE_GPU_KERNEL),
                0
            );
            work("theirs");
            function::<pti::FlushAllViews>(PTI, c"ptiFlushAllViews")();
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        assert!(now.abs_diff(KERNEL_START.load(Ordering::Relaxed) / 1_000_000_000) < 600);
    });
    let mut program = program.on_soft_gpu();
    for (first, message, expected) in [
        ("kernspan", "GPU spans stop here", "ours(ours), theirs"),
        ("the other", "another profiler, such as torch.profiler, is using PTI", "theirs"),
    ] {
        program = program.env("FIRST", first);
        for outcome in program.run_both() {
            assert_eq!(shape(outcome.succeeded().said_once(message)), expected);
        }
    }
}

#[test]
fn a_pti_that_the_program_has_loaded_but_does_not_use_serves_us() {
    let program = || {
        in_session(|| {
            Library::open(PTI).or_else(|_| Library::open(c"libpti_view.so.0")).unwrap();
            work("op");
        })
        .on_soft_gpu()
    };
    for program in [program(), with_oldest_pti(program())] {
        assert_eq!(shape(&program.run_launched()), "op(op)");
    }
}
