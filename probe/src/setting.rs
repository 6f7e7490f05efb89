//! Values of settings, as people type them. Each error says what was expected.

use std::time::Duration;

/// Stands for no limit, and can still be added to any instant.
pub const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// An environment variable's value, trimmed. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    trimmed(&std::env::var_os(name)?.to_string_lossy()).map(str::to_owned)
}

/// The variable that switches the recording of stalls off.
pub const STALLS_VARIABLE: &str = "KERNSPAN_STALLS";

/// Whether this process's environment allows that. The engine says what is wrong with a bad value.
pub fn wants_stalls() -> bool {
    let text = std::env::var(STALLS_VARIABLE).unwrap_or_default();
    trimmed(&text).is_none_or(|text| flag(text) != Ok(false))
}

/// The variable that holds a [`GpuMode`].
pub const GPU_VARIABLE: &str = "KERNSPAN_GPU";

/// How much is recorded of a GPU's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GpuMode {
    /// Every kernel and copy.
    #[default]
    Kernels,
    /// The device time of timed markers, and every kernel only during a capture.
    Steps,
    /// The same, with windows that the engine opens.
    Auto,
    /// Nothing.
    Off,
}

impl GpuMode {
    /// Each mode's name, indexed by its number.
    pub const NAMES: [&str; 4] = ["kernels", "steps", "auto", "off"];

    /// Reads a name, in any case.
    pub fn parse(text: &str) -> Result<Self, String> {
        let index = Self::NAMES.iter().position(|name| name.eq_ignore_ascii_case(text));
        let mode = index.map(|index| [Self::Kernels, Self::Steps, Self::Auto, Self::Off][index]);
        mode.ok_or_else(|| "kernels, steps, auto or off".to_owned())
    }

    /// That of this process's environment.
    pub fn of_process() -> Self {
        let text = std::env::var(GPU_VARIABLE).unwrap_or_default();
        trimmed(&text).and_then(|it| or_default(GPU_VARIABLE, it, Self::parse)).unwrap_or_default()
    }
}

/// Without the spaces around it, and the quotes that some `.env` readers keep. `None` if empty.
pub fn trimmed(text: &str) -> Option<&str> {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    Some(inside('"').or(inside('\'')).unwrap_or(text).trim()).filter(|text| !text.is_empty())
}

/// Warns of a bad value, but only once, however often the process reads it.
pub fn complain(message: impl std::fmt::Display) {
    static SAID: crate::TextMap<()> = crate::TextMap::new();
    let message = message.to_string();
    let mut is_new = false;
    SAID.get_or_insert(&crate::text::hash(message.as_bytes()).to_string().into_bytes(), |_| {
        is_new = true
    });
    if is_new {
        crate::warn(message);
    }
}

/// Parses the value of `name`. If it is bad, says that the default is used.
pub fn or_default<T>(
    name: &str,
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Option<T> {
    let explain = |expected: &String| {
        complain(format_args!("{name} must be {expected}, not \"{text}\"; using the default"));
    };
    parse(text).inspect_err(explain).ok()
}

/// True or false.
pub fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("true or false".to_owned()),
    }
}

/// A whole number, in which zero means zero.
pub fn count(text: &str) -> Result<usize, String> {
    text.replace('_', "").parse().map_err(|_| "a whole number".to_owned())
}

/// A whole number, in which zero lifts the cap.
pub fn cap(text: &str) -> Result<Option<usize>, String> {
    if ["off", "none", "unlimited"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Ok(None);
    }
    let number = count(text).map_err(|_| "a whole number, or 0 for no cap")?;
    Ok(Some(number).filter(|number| *number > 0))
}

/// Milliseconds, as OpenTelemetry has them, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let seconds_each = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "ms" => 0.001,
        "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => f64::NAN,
    };
    let seconds = number.trim().replace('_', "").parse::<f64>().unwrap_or(f64::NAN) * seconds_each;
    let duration = Duration::try_from_secs_f64(seconds).map(|duration| duration.min(FOREVER));
    duration.map_err(|_| "milliseconds, or a time such as 2.5s".to_owned())
}

/// A [`duration`], in which zero means no limit.
pub fn timeout(text: &str) -> Result<Duration, String> {
    duration(text).map(|duration| if duration.is_zero() { FOREVER } else { duration })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_people_type_them() {
        let texts = [" a b\r", "\" a \"", "'a'", "\"", " ", "''"].map(trimmed);
        assert_eq!(texts, [Some("a b"), Some("a"), Some("a"), Some("\""), None, None]);
        let ms = |text| duration(text).ok().map(|duration| duration.as_millis());
        assert_eq!(["250", "250MS", "2.5 s", "1m"].map(ms), [250, 250, 2500, 60_000].map(Some));
        assert_eq!(["-1", "inf", "NaN", "5 days", "s", "é"].map(ms), [None; 6]);
        assert_eq!([timeout("0"), duration("1e15")], [Ok(FOREVER), Ok(FOREVER)]);
        assert_eq!(["0", "Off", "5_000"].map(cap), [Ok(None), Ok(None), Ok(Some(5000))]);
        assert_eq!(
            ["TRUE", "0", "maybe"].map(|text| flag(text).ok()),
            [Some(true), Some(false), None]
        );
    }
}
