//! Says when a Rust program traces with a version of OpenTelemetry whose spans its markers cannot see.
//! Its traces would else fall apart with no word.

use kernspan_model::Text;
use kernspan_probe::{printable, warn};

#[derive(Default)]
pub(crate) struct VersionCheck {
    /// The version that markers see, and whether the program is known to have another.
    asked: Option<(Text, bool)>,
    has_warned: bool,
}

impl VersionCheck {
    pub fn note(&mut self, own: Text, is_other_seen: bool) {
        self.asked = Some((own, is_other_seen));
    }

    pub fn run(&mut self, pid: u32) {
        let Some((own, is_other_seen)) = self.asked.take().filter(|_| !self.has_warned) else {
            return;
        };
        let versions = kernspan_host::crate_versions(pid, "opentelemetry_sdk", "/src/trace/");
        let other = versions.into_iter().flatten().find(|version| *version != own);
        let own = printable(&own);
        let fact = match other {
            Some(other) => format!("this program traces with opentelemetry {other}, not {own}"),
            None if is_other_seen => {
                format!(
                    "this program's tracing-opentelemetry is not the one for opentelemetry {own}"
                )
            }
            None => return,
        };
        self.has_warned = true;
        warn(format_args!(
            "{fact}, so markers do not join its traces; first in `main`, call \
             `kernspan::join_opentelemetry!(opentelemetry, tracing_opentelemetry)`"
        ));
    }
}
