//! Who records a closure: an engine of ours, or another tool.

use std::sync::atomic::{AtomicUsize, Ordering};

use kernspan_pipeline::ProfileClient;
use kernspan_probe::dynamic::{Library, is_our_collector};

use super::Report;
use crate::session::Lease;

/// Dropping it, as a panic of the closure does, undoes all that it did.
pub(super) enum Recording {
    Own { client: Option<Result<ProfileClient, String>>, engine: Result<Lease, String> },
    External(Option<Switch>),
}

impl Recording {
    pub fn prepare(external: Option<bool>) -> Self {
        if external.unwrap_or_else(is_under_another_tool) {
            return Self::External(None);
        }
        Self::Own { client: None, engine: Lease::take() }
    }

    pub fn begin(&mut self) {
        // Earlier work would run into the closure's time.
        self.wait_for_devices();
        match self {
            Self::Own { client, engine } => {
                let open = |engine: &Lease| {
                    ProfileClient::open(engine.address()).map_err(|it| it.to_string())
                };
                *client = Some(engine.as_ref().map_err(String::clone).and_then(open));
            }
            Self::External(switch) => *switch = Some(Switch::on()),
        }
    }

    pub fn wait_for_devices(&self) {
        #[cfg(feature = "gpu")]
        kernspan_device::synchronize();
    }

    pub fn end(mut self, raw: bool) -> Report {
        let mut report = Report::default();
        let Self::Own { client: Some(client), .. } = &mut self else {
            report.notes.push("an external profiler has the details".to_owned());
            return report;
        };
        let client = std::mem::replace(client, Err(String::new()));
        #[cfg(feature = "gpu")]
        kernspan_device::drain(std::time::Instant::now() + std::time::Duration::from_secs(5));
        match client.and_then(|client| client.close(raw).map_err(|error| error.to_string())) {
            Ok(recorded) => report = recorded,
            Err(why) => report.note_loss(format!("nothing was recorded: {why}")),
        }
        report
    }
}

fn is_under_another_tool() -> bool {
    const NSIGHT: [&str; 2] = ["NSYS_PROFILING_SESSION_ID", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"];
    // PTI names itself as the collector when it is loaded, which we may have done.
    let is_profiler = |tool: std::ffi::OsString| {
        !tool.is_empty() && !is_our_collector(&tool) && !tool.to_string_lossy().contains("libpti")
    };
    NSIGHT.into_iter().any(|name| std::env::var_os(name).is_some())
        || std::env::var_os("INTEL_LIBITTNOTIFY64").is_some_and(is_profiler)
        || Library::if_loaded(c"libunitrace_tool.so").is_some()
}

/// Keeps other tools collecting, for as long as there is one of these.
pub(super) struct Switch(());

static SWITCHED_ON: AtomicUsize = AtomicUsize::new(0);

impl Switch {
    fn on() -> Self {
        if SWITCHED_ON.fetch_add(1, Ordering::AcqRel) == 0 {
            set_collecting(true);
        }
        Self(())
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        if SWITCHED_ON.fetch_sub(1, Ordering::AcqRel) == 1 {
            set_collecting(false);
        }
    }
}

fn set_collecting(is_on: bool) {
    crate::mirror::set_paused(!is_on);
    #[cfg(feature = "gpu")]
    kernspan_device::cuda::set_profiling(is_on);
}
