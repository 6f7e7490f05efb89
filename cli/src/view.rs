//! `kernspan view`: a web page of trace files.

use std::path::{Path, PathBuf};

use kernspan_analysis::{Question, find_trace};
use kernspan_formats::read::{Input, Purpose};
use kernspan_formats::{FileFormat, page_of, uncompressed_name};
use kernspan_model::{from_hex, hex};
use kernspan_probe::{printable, warn};

use crate::draft::{cannot_write, replace};
use crate::{Failure, fetch, terminal, trace_id};

/// Make a web page of trace files, and print its path
///
/// The page needs no other file and no network. It has the slow and failed requests by cause, latency
/// over time, waterfalls, and the profile.
#[derive(clap::Args)]
#[command(override_usage = "kernspan view [OPTIONS] <FILE>... [TRACE_ID]
       kernspan view [OPTIONS] <--tempo <URL>|--jaeger <URL>> <TRACE_ID>")]
#[command(after_help = "Examples:
  xdg-open \"$(kernspan view trace.otlp)\"
  kernspan view trace.otlp 4bf92f35
  kernspan view --jaeger http://localhost:16686 4bf92f3577b34da6a3ce929d0e0e4736")]
pub struct View {
    /// The trace files, which are read as one. Then perhaps the id of a trace that the page is to hold
    /// and open on, or the start of it. With a backend: only the whole id
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The page to write; the default is the first file's name, or with a backend the trace id, with .html
    #[arg(short, long, value_name = "PAGE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    backend: fetch::Options,
}

impl View {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let Self { mut files, output, backend } = self;
        let has_no_id = backend.flag().is_some() || files.last().is_some_and(|it| it.is_file());
        let asked = if has_no_id { None } else { trace_id::take_last(&mut files)? };
        let mut source = Source::open(&files, &backend, Purpose::Analysis)?;
        let first = match &source.trace {
            Some(trace) => trace.into(),
            None => uncompressed_name(source.input.first_path().unwrap_or(&files[0])),
        };
        let page = output.unwrap_or_else(|| first.with_extension("html"));
        if !has_extension(&page, "html") {
            return Err(cannot_write(&page, "a page's name must end in .html"));
        }
        if let Some(digits) = asked {
            source.trace = Some(source.input.run(|input| whole_id(input, &digits))?);
        }
        source.write_page(&page)?;
        terminal::print(|out| writeln!(out, "{}", printable(&page.to_string_lossy())))?;
        Ok(0)
    }
}

/// Trace files, or what a backend has on a trace.
pub struct Source {
    pub input: Input,
    /// The trace that was asked for.
    trace: Option<String>,
    /// What names it on a command line. A backend's URL may hold a password, so it is left out.
    words: String,
}

impl Source {
    /// `words` name files, or with a backend a trace.
    pub fn open(
        words: &[PathBuf],
        backend: &fetch::Options,
        purpose: Purpose,
    ) -> Result<Self, Failure> {
        let Some(fetched) = backend.fetch(words, None, purpose)? else {
            let input = Input::open(words, purpose, terminal::progress)?;
            let words = Vec::from_iter(words.iter().map(|word| printable(&word.to_string_lossy())));
            let words = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
            return Ok(Self { input, trace: None, words });
        };
        fetched.notes.iter().for_each(warn);
        let words = format!("{} URL", backend.flag().unwrap_or_default());
        Ok(Self { input: fetched.input, trace: Some(hex(fetched.trace)), words })
    }

    /// Gives how many spans the page is of.
    pub fn write_page(&mut self, page: &Path) -> Result<u64, Failure> {
        let format = FileFormat::of(page).map_err(|why| cannot_write(page, why))?;
        self.input.run(|input| {
            replace(page, input, |input, file| {
                let focus = self.trace.clone().map(|id| input.origin_of_part(&id).unwrap_or(id));
                let (html, spans) =
                    page_of(input, &self.words, focus.and_then(|id| from_hex(&id)))?;
                format.append(file, html.as_bytes()).map_err(|error| cannot_write(page, error))?;
                Ok(spans)
            })
        })
    }
}

/// The trace that `explain` takes for these digits.
fn whole_id(input: &mut Input, digits: &str) -> Result<String, String> {
    let trace = Some(input.origin_of_part(digits).unwrap_or_else(|| digits.to_owned()));
    let question = Question { trace, ..Question::default() };
    find_trace(&question, &mut |visit| Ok(input.read(visit).map(drop)?)).map(hex)
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    uncompressed_name(path).extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}
