//! `kernspan explain`: why a request was slow.

use std::io;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use kernspan_analysis::{Explanation, Moment, Question, explain};
use kernspan_formats::read::{Input, Purpose};
use kernspan_model::hex;
use kernspan_model::request::SizeFields;
use kernspan_probe::warn;
use serde::Serialize;

use crate::fetch::{self, Fetched};
use crate::{Failure, terminal, trace_id};

/// Say why a request was slow
///
/// It compares the request with the typical one of its kind, and splits the extra time along the
/// critical path.
#[derive(clap::Args)]
#[command(override_usage = "kernspan explain [OPTIONS] <FILE>... [TRACE_ID]
       kernspan explain [OPTIONS] <--tempo <URL>|--jaeger <URL>> <TRACE_ID>")]
#[command(after_help = "Examples:
  kernspan explain trace.otlp
  kernspan explain rank-*.otlp 4bf92f35 --json
  kernspan explain trace.otlp --from 12.5s --to 13s
  kernspan explain --tempo http://localhost:3200 4bf92f3577b34da6a3ce929d0e0e4736")]
pub struct Explain {
    /// The trace files, which are read as one. Then perhaps the request's trace id, the start of it,
    /// or a traceparent; the default is the most unusual request. With a backend: only the whole id
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Take the markers of this name as the requests, rather than the outermost ones
    #[arg(long)]
    name: Option<String>,

    /// Allow for a request's size, which is this numeric field of its root; give several with commas,
    /// as in tokens_in,tokens_out
    #[arg(long, value_name = "FIELD", value_parser = SizeFields::parse)]
    size_field: Option<SizeFields>,

    /// Explain the time from here, and no request: 1.5s into the file, Unix time, or
    /// 2026-01-31T12:00:00.25Z
    #[arg(long, value_name = "TIME", value_parser = moment, requires = "to")]
    #[arg(conflicts_with_all = ["name", "size_field", "backend"])]
    from: Option<Moment>,

    /// The end of that time
    #[arg(long, value_name = "TIME", value_parser = moment, requires = "from")]
    to: Option<Moment>,

    /// The process whose time it is; the default is the one that launches most
    #[arg(long, requires = "from")]
    pid: Option<u32>,

    /// Print JSON, with times in nanoseconds
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    backend: fetch::Options,
}

impl Explain {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let Self { mut files, name, size_field, from, to, pid, json, backend } = self;
        let misuse = |message| Failure { message, status: 2 };
        let fetched = backend.fetch(&files, name.as_deref(), Purpose::Analysis)?;
        let trace = match &fetched {
            Some(fetched) => Some(hex(fetched.trace)),
            None => trace_id::take_last(&mut files)?,
        };
        if trace.is_some() && from.is_some() {
            return Err(misuse("a trace id cannot be used with --from".into()));
        }
        let size_fields = size_field.unwrap_or_default();
        let mut question =
            Question { trace, name, size_fields, range: from.zip(to).map(Into::into), pid };
        let (mut input, notes, failure) = match fetched {
            Some(Fetched { input, notes, failure, .. }) => (input, notes, failure),
            None => (Input::open(&files, Purpose::Analysis, terminal::progress)?, Vec::new(), None),
        };
        let mut explanation = input.run(|input| {
            question.trace =
                question.trace.take().map(|id| input.origin_of_part(&id).unwrap_or(id));
            explain(&question, &mut |visit| Ok(input.read(visit).map(drop)?))
        })?;
        // With no causes and status 0, a script would take the request for an ordinary one.
        if let Some(why) = failure.filter(|_| explanation.compared_with == 0) {
            return Err(format!("cannot fetch other requests to compare it with: {why}").into());
        }
        explanation.notes.extend(notes);
        explanation.notes.extend(input.notes().into_iter().chain(input.notes_on_ranks()));
        if json {
            let verdict = (!explanation.unusual).then(|| explanation.verdict());
            verdict.into_iter().chain(explanation.remarks()).for_each(warn);
        }
        terminal::print(|out| match json {
            true => terminal::write_json(out, &Json::of(&explanation)),
            false => write!(out, "{}", explanation.render(&terminal::style(io::stdout()))),
        })?;
        Ok(0)
    }
}

/// What `--json` prints. Its names last.
#[derive(Serialize)]
struct Json<'a> {
    trace_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<JsonError<'a>>,
    extra_ns: i64,
    causes: Vec<JsonCause<'a>>,
}

#[derive(Serialize)]
struct JsonError<'a> {
    span: &'a str,
    message: &'a str,
    fatal: bool,
}

#[derive(Serialize)]
struct JsonCause<'a> {
    kind: &'static str,
    name: &'a str,
    extra_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    because: Option<JsonReason<'a>>,
    hint: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<JsonFrame<'a>>,
}

#[derive(Serialize)]
struct JsonReason<'a> {
    kind: &'static str,
    name: &'a str,
}

#[derive(Serialize)]
struct JsonFrame<'a> {
    function: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    file: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<NonZero<u32>>,
}

impl<'a> Json<'a> {
    /// One that is not unusual has no causes, which is how a script can tell.
    fn of(explanation: &'a Explanation) -> Self {
        let causes = explanation.causes.iter().filter(|_| explanation.unusual);
        let causes = causes.map(|it| JsonCause {
            kind: it.kind.name(),
            name: &it.name,
            extra_ns: it.extra_ns,
            trace_id: it.trace_id.as_deref(),
            because: it.because.as_ref().map(|(kind, name)| JsonReason { kind: kind.name(), name }),
            hint: it.kind.hint(),
            stack: Vec::from_iter(it.stack().map(|frame| JsonFrame {
                function: frame.function,
                file: frame.file,
                line: NonZero::new(frame.line),
            })),
        });
        Self {
            trace_id: explanation.trace_id.as_deref(),
            error: explanation.failure.as_ref().map(|it| JsonError {
                span: &it.span,
                message: it.text(),
                fatal: it.is_fatal,
            }),
            extra_ns: explanation.extra_ns,
            causes: causes.collect(),
        }
    }
}

fn moment(text: &str) -> Result<Moment, &'static str> {
    let nanoseconds = |time: std::time::Duration| u64::try_from(time.as_nanos()).ok();
    let date = || humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok();
    let offset = || nanoseconds(humantime::parse_duration(text).ok()?).map(Moment::Offset);
    unix_time(text).or_else(|| nanoseconds(date()?)).map(Moment::Unix).or_else(offset).ok_or(
        "give a time into the file with its unit (1.5s), Unix time (1769860800.25), or UTC \
         (2026-01-31T12:00:00.25Z)",
    )
}

/// In seconds, milliseconds, microseconds or nanoseconds, which the number of digits tells apart.
fn unix_time(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_number = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let digits = format!("{whole}{fraction:0<9}");
    (is_number && [10, 13, 16, 19].contains(&whole.len())).then(|| digits[..19].parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_offset_unix_time_in_any_unit_or_a_date() {
        let same =
            ["1769860800.25", "1769860800250", "1769860800250000000", "2026-01-31T12:00:00.25Z"];
        assert_eq!(same.map(moment), [Ok(Moment::Unix(1_769_860_800_250_000_000)); 4]);
        assert_eq!(["1.5s", "1500ms"].map(moment), [Ok(Moment::Offset(1_500_000_000)); 2]);
        assert!(
            ["12", "", "1.5", "2026-01-31T12:00:00+02:00"].map(moment).iter().all(Result::is_err)
        );
    }
}
