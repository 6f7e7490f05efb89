//! The value of a setting, and errors that name it.

use std::fmt;

use kernspan_probe::setting;

/// A value, and the name that it was found under.
pub struct Setting {
    /// A variable, as a rule.
    pub name: String,
    /// Its text.
    pub value: String,
    /// Whether it is one of OpenTelemetry's variables in the environment. Those are often set for a
    /// whole fleet, and its specification says to warn of a bad one and go on.
    pub is_lenient: bool,
}

impl Setting {
    /// `why` goes on from the name. It must not repeat a value that may be secret.
    pub fn error(&self, why: impl fmt::Display) -> SettingsError {
        SettingsError { message: format!("{} {why}", self.name), is_lenient: self.is_lenient }
    }

    /// For a value that no default can stand in for.
    pub fn parse<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, SettingsError> {
        parse(&self.value).map_err(|expected| {
            self.error(format_args!("must be {expected}, not \"{}\"", self.value))
        })
    }

    /// [`parse`](Self::parse), except that a lenient setting is treated as one that only tunes.
    pub fn choice<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, SettingsError> {
        if self.is_lenient { Ok(self.tuning(parse)) } else { self.parse(parse).map(Some) }
    }

    /// The value, unless bytes that are not UTF-8 had to be replaced in it.
    pub fn text(&self) -> Result<&str, SettingsError> {
        match self.value.contains(char::REPLACEMENT_CHARACTER) && self.is_lenient {
            true => Err(self.error("is not UTF-8")),
            false => Ok(&self.value),
        }
    }

    /// For a value that only tunes: a bad one is warned of, and the default used.
    pub fn tuning<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        setting::or_default(&self.name, &self.value, parse)
    }
}

/// A setting that cannot work. The message names it and says why.
#[derive(Debug)]
pub struct SettingsError {
    message: String,
    /// See [`Setting::is_lenient`].
    is_lenient: bool,
}

impl SettingsError {
    /// One that is not lenient.
    pub fn new(message: String) -> Self {
        Self { message, is_lenient: false }
    }

    /// Turns the error of a lenient setting into a warning, which ends with what happens `instead`.
    pub fn go_on(self, instead: &str) -> Result<(), Self> {
        if !self.is_lenient {
            return Err(self);
        }
        setting::complain(format_args!("{}; {instead}", self.message));
        Ok(())
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&kernspan_probe::printable(&self.message))
    }
}

impl std::error::Error for SettingsError {}
