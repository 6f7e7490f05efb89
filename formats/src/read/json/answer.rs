//! What a backend's answer says besides its spans: that it failed, or is partial.

use serde_json::Value as Json;

use crate::read::error::Stop;

/// What the top level of a file's documents has had.
#[derive(Default)]
pub(super) struct Answer {
    pub has_otlp: bool,
    /// `trace`, `result` or `data`, which hold the spans in the answers of Tempo and Jaeger.
    pub has_envelope: bool,
    /// `traces`, in the answer to a search in Tempo.
    pub has_search_results: bool,
    pub has_others: bool,
    is_partial: bool,
    error: Option<String>,
    message: Option<String>,
}

impl Answer {
    /// Takes `error` of Jaeger's API v3, or `errors` of its UI's API.
    pub fn set_error(&mut self, error: &Json) {
        let first = error.get(0).unwrap_or(error);
        let text = first.get("msg").or(first.get("message")).unwrap_or(first).as_str();
        self.error = self.error.take().or(text.map(str::to_owned));
        self.has_others = true;
    }

    /// Takes Tempo's `status`.
    pub fn set_status(&mut self, status: &Json) {
        self.is_partial |= status == "PARTIAL" || status == 1;
        self.has_others = true;
    }

    /// Takes the reason of Tempo's status, or the error of a gateway in front of it.
    pub fn set_message(&mut self, message: &Json) {
        self.message = self.message.take().or(message.as_str().map(str::to_owned));
        self.has_others = true;
    }

    /// At the end of the file.
    pub fn verdict(self, has_spans: bool) -> Result<(), Stop> {
        let has_error = self.error.is_some();
        let why = self.error.or(self.message).map(|why| format!("the server said \"{why:.200}\""));
        let invalid = |why: &str| Err(Stop::Invalid(why.to_owned()));
        match why {
            why if has_spans && self.has_envelope && (has_error || self.is_partial) => {
                Err(Stop::Partial(why.unwrap_or("the server gave only a part of the trace".into())))
            }
            _ if has_spans || self.has_otlp && !self.has_envelope => Ok(()),
            Some(why) => invalid(&format!("it is an error answer, and no trace: {why}")),
            None if self.has_envelope => Err(Stop::EmptyAnswer),
            None if self.has_search_results => invalid(
                "it is the answer to a search in Tempo; fetch each trace from /api/v2/traces/ID",
            ),
            None if self.has_others => {
                invalid("it is JSON, but not OTLP traces: no \"resourceSpans\"")
            }
            None => Ok(()),
        }
    }
}
