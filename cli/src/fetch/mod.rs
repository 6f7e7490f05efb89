//! `--tempo` and `--jaeger`: a request, and all that its analysis needs, from a backend.
//!
//! ```text
//! plan ─> store ─> search ─> backend: tempo, jaeger ─> api
//!   └───> leads <─ trace
//! ```
//!
//! What is fetched becomes one OTLP file in memory, which the commands read like any other.

mod api;
mod backend;
mod jaeger;
mod leads;
mod plan;
mod search;
mod store;
mod tempo;
mod trace;

use std::path::PathBuf;

use kernspan_formats::read::{Input, Purpose};
use kernspan_model::{TraceId, from_hex};
use kernspan_pipeline::query_client;
use kernspan_probe::{os, warn};

use self::api::Api;
use self::backend::Backend;
use self::jaeger::Jaeger;
use self::store::Store;
use self::tempo::Tempo;
use crate::{Failure, terminal, trace_id};

#[derive(clap::Args)]
#[command(next_help_heading = "Fetching from a backend")]
pub struct Options {
    /// Fetch the trace, with its steps and other requests to compare it with, from Tempo's query API,
    /// such as http://localhost:3200
    #[arg(long, value_name = "URL", group = "backend")]
    tempo: Option<String>,

    /// The same from Jaeger's, such as http://localhost:16686
    #[arg(long, value_name = "URL", group = "backend")]
    jaeger: Option<String>,

    /// Send this header, such as 'X-Scope-OrgID: team-a'; may be repeated. Put secrets in the
    /// variable, as name=value,… [env: KERNSPAN_QUERY_HEADERS]
    #[arg(long, value_name = "NAME: VALUE", requires = "backend")]
    header: Vec<String>,
}

/// A request and what goes with it.
pub struct Fetched {
    pub trace: TraceId,
    pub input: Input,
    /// Sentences on what is missing.
    pub notes: Vec<String>,
    /// The first query that failed, after the trace itself had come.
    pub failure: Option<String>,
}

impl Options {
    /// The flag that names a backend, if one does.
    pub fn flag(&self) -> Option<&'static str> {
        let tempo = self.tempo.as_ref().map(|_| tempo::KIND.flag);
        tempo.or(self.jaeger.as_ref().map(|_| jaeger::KIND.flag))
    }

    /// `None` if no backend is named. Otherwise `words` must be one trace id. With a `name`, the
    /// requests are the markers of that name.
    pub fn fetch(
        &self,
        words: &[PathBuf],
        name: Option<&str>,
        purpose: Purpose,
    ) -> Result<Option<Fetched>, Failure> {
        let api = |api: &'static api::Kind, url| {
            let client = query_client(api.flag, url, api.port, &self.header).map_err(misuse)?;
            Ok::<_, Failure>(Api::new(api, client))
        };
        let backend: Box<dyn Backend> = match (&self.tempo, &self.jaeger) {
            (Some(url), _) => Box::new(Tempo::new(api(&tempo::KIND, url)?)),
            (_, Some(url)) => Box::new(Jaeger::new(api(&jaeger::KIND, url)?)),
            _ => return Ok(None),
        };
        let api = backend.api();
        let (trace, is_whole) = only_id(words, api.kind.flag)?;
        let mut store = Store::new(&*backend, terminal::progress(0));
        let is_found = plan::gather(&mut store, trace, name)
            .map_err(|why| format!("cannot fetch from {api}: {why}"))?;
        if !is_found {
            let cure = match is_whole {
                true => "it may not have arrived yet, have expired, or be another tenant's",
                false => "a backend needs the whole id, not its start",
            };
            return Err(format!("{api} has no trace {}: {cure}", kernspan_model::hex(trace)).into());
        }
        let cannot = |error| format!("cannot hold the fetched traces: {error}");
        let file = os::memory_file(c"kernspan-fetched", 0).map_err(cannot)?;
        store.write(&file).map_err(cannot)?;
        let (traces, spans) = store.size();
        let (notes, failure) = store.finish();
        warn(format_args!("fetched from {api}: traces: {traces}, spans: {spans}"));
        let name = format!("the traces from {}", api.kind.name);
        let input = Input::of_file(file, &name, purpose, terminal::progress)?;
        Ok(Some(Fetched { trace, input, notes, failure }))
    }
}

fn misuse(why: impl ToString) -> Failure {
    Failure { message: why.to_string(), status: 2 }
}

/// The id, and whether it has all its digits. No error repeats a word, which may be the rest of a
/// header that lacked its quotes.
fn only_id(words: &[PathBuf], flag: &str) -> Result<(TraceId, bool), Failure> {
    let wanted = format!("{flag} takes one trace id, and no files");
    let [word] = words else { return Err(misuse(wanted)) };
    let digits = trace_id::parse(&word.to_string_lossy())
        .map_err(|why| misuse(format_args!("{wanted}: {why}")))?;
    let id = from_hex(&digits).filter(|id| *id != [0, 0]);
    Ok((id.ok_or_else(|| misuse("a trace id cannot be zero"))?, digits.len() == 32))
}
