//! `kernspan doctor`: what this machine and environment let kernspan trace.

use std::ffi::CString;
use std::io::{self, Write};

use kernspan_itt::COLLECTOR_VARIABLE;
use kernspan_pipeline::Settings;
use kernspan_probe::{clock, dynamic, os, printable};

use crate::Failure;
use crate::library::Library;

/// What was found, or else the cause and its cure.
type Finding = Result<String, String>;

/// List what can be traced here, with the cure for each thing that is missing
///
/// Run it in the environment of the program to trace. It fails only if nothing could be traced, or
/// if the endpoint takes no spans: few machines have every kind of GPU.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernspan doctor
  kernspan doctor --endpoint http://localhost:4318")]
pub struct Doctor {
    /// Check this OTLP receiver [env: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
}

impl Doctor {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let endpoint = endpoint(&Settings { endpoint: self.endpoint, ..Settings::default() });
        show("clock", "slow", clock());
        show("stalls", "missing", kernspan_host::check());
        let mut is_well = show("ITT", "failed", itt());
        kernspan_device::checks()
            .for_each(|(subject, check)| _ = show(subject, "missing", check()));
        show("GPU state", "missing", kernspan_host::cards::check());
        if let Some(finding) = endpoint {
            is_well &= show("endpoint", "failed", finding);
        }
        Ok(if is_well { 0 } else { 1 })
    }
}

/// Each line is written before the next driver is opened, so one that crashes is plain to see.
fn show(subject: &str, if_bad: &str, finding: Finding) -> bool {
    let (verdict, text) =
        finding.as_ref().map_or_else(|cure| (if_bad, cure), |found| ("ok", found));
    // A reader that has gone wants no more.
    let _ = writeln!(io::stdout(), "{subject:<12}{verdict:<9}{}", printable(text));
    finding.is_ok()
}

fn clock() -> Finding {
    if clock::tsc_is_reliable() {
        return Ok("markers read the processor's time-stamp counter".to_owned());
    }
    Err(format!(
        "markers read the system's clock; if /sys/devices/system/clocksource/clocksource0/available_clocksource \
         lists {}, write that to current_clocksource beside it",
        clock::TSC_SOURCE
    ))
}

fn itt() -> Finding {
    let cure = "set XDG_CACHE_HOME to a folder of your own from which programs may run";
    let library = Library::place()
        .map_err(|error| format!("cannot unpack the injected library: {error}; {cure}"))?;
    let path = CString::new(library.path().as_os_str().as_encoded_bytes()).unwrap_or_default();
    dynamic::Library::open(&path).map_err(|reason| format!("{reason}; {cure}"))?;
    let other =
        os::variable(COLLECTOR_VARIABLE).filter(|tool| !dynamic::is_our_collector(tool.as_ref()));
    let chained = other.map(|tool| format!(", which passes every call on to {tool}"));
    Ok(format!("{}{}", library.path().display(), chained.unwrap_or_default()))
}

fn endpoint(settings: &Settings) -> Option<Finding> {
    Some(match settings.check_endpoint().transpose()? {
        Ok((name, None)) => Ok(name),
        Ok((name, Some(fault))) => {
            Err(format!("{name}: {fault}; start the receiver, or correct the address"))
        }
        Err(error) => Err(error.to_string()),
    })
}
