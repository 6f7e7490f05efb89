//! CUDA, through the activity API of NVIDIA's CUPTI.

mod buffers;
mod calls;
mod cupti;
mod driver;
mod find;
mod flusher;
mod records;

use std::ffi::CStr;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Instant;

use kernspan_probe::dynamic::Library;
use kernspan_probe::process::{self, Claim};
use kernspan_probe::{contain_panic, os, warn};

use crate::rivals::{self, Watch, Watched};
use cupti::Cupti;
pub use driver::set_profiling;
pub(crate) use driver::synchronize;

/// Names the library that the CUDA driver loads when it starts.
pub const TOOL_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// `kernels` or `replays`: what a replay of a graph becomes.
pub const GRAPHS_VARIABLE: &str = "KERNSPAN_CUDA_GRAPHS";

/// CUPTI, from just before it is first called.
static CUPTI: OnceLock<Cupti> = OnceLock::new();

/// Why [`TOOL_VARIABLE`] must be left unset, though it is free: Nsight Compute refuses to run a
/// program that has it. `program` is the one about to be started, if any.
pub fn reason_to_stay_out(program: Option<&Path>) -> Option<&'static str> {
    let is_nsight =
        |program: &Path| ["ncu", "nv-nsight-cu-cli"].iter().any(|name| program.ends_with(name));
    let is_under_nsight = std::env::var_os("NV_COMPUTE_PROFILER_PERFWORKS_DIR").is_some();
    (is_under_nsight || program.is_some_and(is_nsight))
        .then_some("Nsight Compute is profiling this program")
}

/// `InitializeInjection`, which the driver calls inside `cuInit`.
pub extern "C" fn initialize_injection() -> i32 {
    contain_panic(|| {
        start(false);
        crate::share_drain();
    });
    1
}

pub(crate) fn start_if_initialised() {
    let has_other_tool = || {
        std::env::var_os(TOOL_VARIABLE)
            .is_some_and(|tool| !kernspan_probe::dynamic::is_our_collector(&tool))
    };
    flusher::wake(Instant::now() + crate::EXIT_TIMEOUT);
    if driver::is_initialised() && !has_other_tool() {
        start(true);
    }
}

fn start(late: bool) {
    if !process::is_recording() || !process::claim(Claim::Cuda) {
        return;
    }
    if let Err(reason) = try_start(late) {
        warn(format_args!("CUDA work is not traced, only host spans: {reason}"));
    }
}

fn try_start(late: bool) -> Result<(), String> {
    let loaded = Cupti::load(find::cupti()?, late)?;
    let cupti = CUPTI.get_or_init(|| loaded);
    process::expect_device_work();
    cupti.enable(span_per_replay(late))?;
    flusher::start(cupti).inspect_err(|_| cupti.disable())?;
    rivals::watch::<Cupti>(cupti.library);
    // Registered after CUPTI's own destructors, so it runs before them.
    os::at_exit(stop_at_exit);
    Ok(())
}

/// For `kernspan doctor`: the CUPTI that a program would get, or why it would get none.
pub fn survey() -> Result<String, String> {
    Library::open(c"libcuda.so.1")
        .map_err(|reason| format!("{reason}; install NVIDIA's driver"))?;
    let cupti = Cupti::load(find::cupti()?, false)?;
    Ok(cupti.library.path().unwrap_or_default().display().to_string())
}

/// Gives each replay of a graph one span, unless [`GRAPHS_VARIABLE`] is set or it is too late.
pub fn prefer_replays() {
    if !driver::is_initialised() {
        os::add_variable(GRAPHS_VARIABLE, "replays");
    }
}

fn span_per_replay(late: bool) -> bool {
    let choice = os::variable(GRAPHS_VARIABLE).unwrap_or_default();
    match choice.to_lowercase().as_str() {
        "" | "kernels" => false,
        "replays" if !late => true,
        // Tracing a graph that was instantiated without it crashes the next replay.
        "replays" => {
            warn(format_args!(
                "{GRAPHS_VARIABLE}=replays is ignored, because CUDA started before kernspan::init()"
            ));
            false
        }
        other => {
            warn(format_args!(
                "{GRAPHS_VARIABLE} must be kernels or replays, not \"{other}\"; using kernels"
            ));
            false
        }
    }
}

extern "C" fn stop_at_exit() {
    contain_panic(|| flusher::stop(Instant::now() + crate::EXIT_TIMEOUT));
}

pub(crate) fn drain(deadline: Instant) {
    flusher::flush(deadline);
}

impl Watched for Cupti {
    const FIRST_CALLS: &[&CStr] = &[
        c"cuptiSubscribe",
        c"cuptiSubscribe_v2",
        c"cuptiActivityRegisterCallbacks",
        c"cuptiActivityRegisterTimestampCallback",
        c"cuptiActivityEnable",
        c"cuptiSetThreadIdType",
        c"cuptiFinalize",
    ];

    fn state() -> &'static Watch {
        static WATCH: Watch = Watch::new();
        &WATCH
    }

    fn give_way() {
        if flusher::is_in_this_process() {
            flusher::stop(Instant::now() + crate::EXIT_TIMEOUT);
            CUPTI.get().inspect(|cupti| cupti.disable());
            warn(
                "GPU spans stop here, because the program has started another CUDA profiler, such as torch.profiler; host spans go on",
            );
        }
    }
}
