//! Level Zero, through Intel's PTI.
//!
//! Starting PTI initialises Level Zero. We must never be the first to do that: only the first
//! initialisation's flags and environment count, and with no driver PTI aborts. So PTI is started
//! when the program is seen to use a GPU: at once if it has one, else at its first command list on one.

mod alias;
mod buffers;
mod destructors;
mod doctor;
mod filter;
mod find;
mod hooks;
mod launches;
mod loader;
mod objects;
mod pti;
mod records;
mod status;
mod unfinished;
mod watchdog;

use std::sync::{Mutex, Once};
use std::time::Instant;

use kernspan_probe::dynamic::Library;
use kernspan_probe::{DeviceApi, contain_panic, os, process, warn};
use loader::Loader;

use crate::common::{exit_deadline, explain_lack_of_steps, is_off, lock};
use crate::tool_variable::ToolVariable;
use crate::vendor::{Check, Vendor};

/// The loader reads it once, when it is initialised.
const ENABLE_VARIABLE: &str = "ZE_ENABLE_TRACING_LAYER";

/// Why `init()` could not hook a Level Zero that the program had not loaded then.
static UNHOOKED: Mutex<Option<String>> = Mutex::new(None);

pub(crate) struct LevelZero;

impl Vendor for LevelZero {
    const TOOL_VARIABLES: &[ToolVariable] = &[];
    const CHECKS: &[Check] = &[("Level Zero", doctor::loader), ("PTI", doctor::pti)];

    fn start() {
        if is_off() {
            return;
        }
        let loader = Loader::if_loaded();
        let running = loader.filter(Loader::has_driver);
        // SAFETY: the symbol is only looked for.
        let launcher_watches =
            unsafe { Library::GLOBAL.symbol::<usize>(c"kernspan_preloaded") }.is_ok();
        if running.is_none() && launcher_watches || !process::claim(DeviceApi::LevelZero) {
            return;
        }
        let layer = hooks::open_layer(loader.as_ref());
        let hooked = layer.and_then(|layer| {
            if running.is_none() {
                check_enable_variable()?;
                os::add_variable(ENABLE_VARIABLE, "1");
            }
            hooks::install(layer, running.is_none())
        });
        match (hooked, running) {
            (Ok(()), Some(loader)) => {
                // With only an NPU so far, our hooks wait for a GPU. PTI would switch the layer on itself.
                let has_gpu = loader.has_gpu();
                if has_gpu {
                    start_pti();
                }
                if status::is_running() || !has_gpu && loader.enable_tracing() {
                    watchdog::start(loader);
                }
            }
            (Ok(()), None) => {}
            (Err(reason), _) if loader.is_some() => warn_host_only(&reason),
            // Most programs have no Level Zero at all, and need not hear of it.
            (Err(reason), _) => *lock(&UNHOOKED) = Some(reason),
        }
    }

    fn drain(deadline: Instant) {
        if status::is_running() {
            watchdog::check_once();
            buffers::wait_for_filled(deadline);
            launches::give_up_on_unreported();
        } else if let Ok(mut unhooked) = UNHOOKED.try_lock()
            && let Some(reason) = unhooked.take_if(|_| Loader::if_loaded().is_some())
        {
            warn_host_only(&reason);
        }
    }

    fn synchronize(_: bool) {
        unfinished::synchronize();
    }
}

/// For the launcher, from inside the program's first initialisation of the loader. Says whether
/// the loader is to switch its tracing layer on.
pub fn loader_starts() -> bool {
    if !process::is_recording() || !process::claim(DeviceApi::LevelZero) || is_off() {
        return false;
    }
    let layer =
        check_enable_variable().and_then(|()| hooks::open_layer(Loader::if_loaded().as_ref()));
    layer
        .and_then(|layer| hooks::install(layer, true))
        .inspect_err(|reason| warn_host_only(reason))
        .is_ok()
}

/// For the launcher, at the exit of a process in which [`loader_starts`] was never called.
pub fn report_unseen_start() {
    if hooks::layer_is_loaded()
        && !is_off()
        && process::is_recording()
        && process::claim(DeviceApi::LevelZero)
    {
        warn_host_only(
            "the loader started unseen, as it does in a library that is opened with RTLD_DEEPBIND; \
             add libze_loader.so.1 to LD_PRELOAD",
        );
    }
}

fn check_enable_variable() -> Result<(), String> {
    match std::env::var_os(ENABLE_VARIABLE) {
        Some(value) if value != "1" => {
            Err(format!("{ENABLE_VARIABLE} is set to something other than 1; unset it"))
        }
        _ => Ok(()),
    }
}

static STARTED: Once = Once::new();

fn start_pti() {
    STARTED.call_once(|| {
        explain_lack_of_steps(DeviceApi::LevelZero);
        process::expect_device_work();
        match pti::start() {
            // Registered after PTI's destructors, so it runs before them. They drop what is queued.
            Ok(()) => os::at_exit(drain_at_exit),
            Err(reason) => warn_host_only(&reason),
        }
    });
}

extern "C" fn drain_at_exit() {
    contain_panic(|| {
        if status::is_running() {
            // First, since the layer calls no hook on a thread whose locals have been destroyed.
            watchdog::stop();
            LevelZero::drain(exit_deadline());
        }
    });
}

fn warn_host_only(reason: &str) {
    warn(format_args!("Level Zero work is not traced, only host spans: {reason}"));
}
