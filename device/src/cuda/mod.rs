//! CUDA: every kernel through the activity API of NVIDIA's CUPTI, or only steps and windows.

mod buffers;
mod calls;
mod coverage;
mod cupti;
mod driver;
mod find;
mod flusher;
mod records;
mod safepoint;
mod steps;
mod windows;
mod worker;

use std::ffi::CStr;
use std::path::Path;
use std::time::Instant;

use cupti::{CLIENT_CALLS, CUPTI, Cupti};
pub use driver::set_profiling;
use flusher::FLUSHER;
use kernspan_probe::dynamic::{Library, is_our_collector};
use kernspan_probe::setting::GpuMode;
use kernspan_probe::window::Offer;
use kernspan_probe::{DeviceApi, contain_panic, os, process, warn};
use worker::Order;

use crate::common::{exit_deadline, warn_host_only};
use crate::nvtx::TOOL_VARIABLE as NVTX_VARIABLE;
use crate::profiler_handover::{self, SingleClient};
use crate::tool_variable::ToolVariable;
use crate::vendor::{Check, Vendor};

/// Names the library that the CUDA driver loads when it starts.
const TOOL_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// `kernels` or `replays`: what a replay of a graph becomes.
pub const GRAPHS_VARIABLE: &str = "KERNSPAN_CUDA_GRAPHS";

pub(crate) struct Cuda;

impl Vendor for Cuda {
    const TOOL_VARIABLES: &[ToolVariable] = &[
        ToolVariable::Single { name: TOOL_VARIABLE, subject: "CUDA work is", conflict },
        ToolVariable::Single {
            name: NVTX_VARIABLE,
            subject: "NVTX ranges are",
            conflict: |_| None,
        },
    ];
    const CHECKS: &[Check] = &[("CUPTI", check_cupti)];

    fn start() {
        let other_tool = std::env::var_os(TOOL_VARIABLE).filter(|tool| !is_our_collector(tool));
        FLUSHER.request(Order::Wake, exit_deadline());
        if driver::is_initialised() && other_tool.is_none() {
            start(true);
        }
    }

    fn drain(deadline: Instant) {
        for worker in [&FLUSHER, &steps::READER, &safepoint::DETACHER] {
            worker.request(Order::Flush, deadline);
        }
    }

    fn synchronize(is_forwarded: bool) {
        // Any copy can ask the driver.
        if !is_forwarded {
            driver::synchronize();
        }
    }
}

/// Why [`TOOL_VARIABLE`] must be left unset, though it is free: Nsight Compute refuses to run a
/// program that has it. `program` is the one about to be started, if any.
fn conflict(program: Option<&Path>) -> Option<&'static str> {
    let is_nsight =
        |program: &Path| ["ncu", "nv-nsight-cu-cli"].iter().any(|name| program.ends_with(name));
    let is_under_nsight = std::env::var_os("NV_COMPUTE_PROFILER_PERFWORKS_DIR").is_some();
    (is_under_nsight || program.is_some_and(is_nsight))
        .then_some("Nsight Compute is profiling this program")
}

/// `InitializeInjection`, which the driver calls inside `cuInit`.
pub extern "C" fn initialize_injection() -> i32 {
    contain_panic(|| start(false));
    1
}

fn start(late: bool) {
    let mode = GpuMode::of_process();
    if mode == GpuMode::Off || !process::is_recording() || !process::claim(DeviceApi::Cuda) {
        return;
    }
    let started = match mode {
        GpuMode::Steps => steps::start(Offer::Captures),
        GpuMode::Auto => steps::start(Offer::Automatic),
        _ => record_kernels(late),
    };
    started.unwrap_or_else(|reason| warn_host_only(DeviceApi::Cuda, &reason));
}

fn record_kernels(late: bool) -> Result<(), String> {
    let loaded = Cupti::load(find::cupti()?, late)?;
    let cupti = CUPTI.get_or_init(|| loaded);
    process::expect_device_work();
    cupti.enable(span_per_replay(late))?;
    flusher::start(cupti).inspect_err(|_| cupti.disable())?;
    profiler_handover::watch::<Cupti>(cupti.library);
    // Registered after CUPTI's own destructors, so it runs before them.
    os::at_exit(stop_at_exit);
    Ok(())
}

/// The CUPTI that a program would get, or why it would get none.
fn check_cupti() -> Result<String, String> {
    Library::open(c"libcuda.so.1")
        .map_err(|reason| format!("{reason}; install NVIDIA's driver"))?;
    let cupti = Cupti::load(find::cupti()?, false)?;
    Ok(cupti.library.path().unwrap_or_default().display().to_string())
}

/// Asks for one span for each replay of a graph, unless [`GRAPHS_VARIABLE`] is set or CUDA has
/// started.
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
    contain_panic(|| FLUSHER.request(Order::Stop, exit_deadline()));
}

impl SingleClient for Cupti {
    const API: DeviceApi = DeviceApi::Cuda;
    const CALLS: &[&CStr] = CLIENT_CALLS;

    fn before_call(function: &CStr, _: [usize; 2]) {
        // No client begins with that.
        if function == c"cuptiActivityDisable" {
            return;
        }
        profiler_handover::hand_over(Self::API, || {
            let Some(cupti) = CUPTI.get().filter(|_| FLUSHER.is_in_this_process()) else {
                return false;
            };
            FLUSHER.request(Order::Stop, exit_deadline());
            cupti.disable();
            true
        });
    }
}
