//! What a process tells the engine of its resource attributes.

use crate::{MAX_TEXT, warn};

/// Where attributes come from. Those of a later source win.
#[repr(u8)]
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The names and values of [`VARIABLES`], as the process found them when it joined the engine.
    Environment,
    /// The settings of a session that joined another process's engine.
    Session,
    /// The program's OpenTelemetry SDK. The processes that it starts inherit them.
    OpenTelemetry,
    /// The arguments of Python's `init()`. They are inherited too, and no SDK there overrides them.
    Arguments,
}

impl Source {
    pub(crate) const COUNT: usize = 4;
}

/// OpenTelemetry's variables for a list of attributes, and for the service's name.
pub const VARIABLES: [&str; 2] = ["OTEL_RESOURCE_ATTRIBUTES", "OTEL_SERVICE_NAME"];

/// Keys and values, each with a NUL after it.
pub(crate) fn encode(attributes: &[(impl AsRef<str>, String)]) -> String {
    let mut text = String::new();
    for (key, value) in attributes {
        let key = key.as_ref().replace('\0', "");
        let pair = format!("{key}\0{}\0", value.replace('\0', ""));
        if text.len() + pair.len() <= MAX_TEXT {
            text.push_str(&pair);
        } else {
            warn(format_args!(
                "resource attributes past {MAX_TEXT} bytes are left out, as is {key:.80}"
            ));
        }
    }
    text
}

/// The keys and values in a name that [`Reader::resource`](crate::reader::Reader::resource) gives.
pub fn decode(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = text.split_terminator('\0');
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}
