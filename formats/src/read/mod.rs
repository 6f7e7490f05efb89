//! Reads OTLP trace files, ours and other writers', as a stream of spans.

mod batch;
mod json;
mod protobuf;
mod sniff;
mod wire;

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use kernspan_model::{Counts, Resource, Sink, Span};
use kernspan_probe::warn;

use batch::Batch;
use sniff::Layout;

const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The most JSON from one span to the next, or from a span to its resource if that comes later.
const MAX_JSON_BYTES: usize = 16 << 20;
/// How deep lists and maps may nest in an attribute.
const MAX_NESTING: usize = 24;
const TOO_DEEP: &str = "lists and maps nest deeper than the limit of 24";
/// The most attributes, list items, events and links that one span may have in all.
const MAX_ITEMS: usize = 1_000_000;
const TOO_MANY: &str = "a span has more than the limit of 1,000,000 attributes, events and links";

/// Why a file cannot be read. The message has the file, the place and the cause.
#[derive(Debug)]
pub struct ReadError(String);

impl ReadError {
    fn new(path: &Path, why: impl fmt::Display) -> Self {
        Self(format!("cannot read {}: {why}", path.display()))
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&kernspan_probe::printable(&self.0))
    }
}

impl std::error::Error for ReadError {}

/// Why a part was not read to its end.
enum Stop {
    /// It ends in the middle of a message.
    CutShort,
    /// The place and the cause.
    Invalid(String),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            _ => Self::Invalid(error.to_string()),
        }
    }
}

/// What a file held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    /// `exported` is the number of spans read. The losses are those that its writer noted in it.
    pub counts: Counts,
    /// Whether it ends in the middle of a message.
    pub is_cut_short: bool,
}

impl Contents {
    /// `path` is the file that they are of.
    pub fn warn_if_cut_short(&self, path: &Path) {
        if self.is_cut_short {
            warn(format_args!(
                "{} is cut short; the spans that are whole were read",
                path.display()
            ));
        }
    }
}

/// A trace file, with the part that was rotated out of it if that lies beside it.
pub struct TraceFile {
    parts: Vec<(PathBuf, File)>,
}

impl TraceFile {
    /// Opens it. Its contents give its format.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let open = |path: PathBuf| match File::open(&path) {
            Ok(file) => Ok((path, file)),
            Err(error) => Err(ReadError::new(&path, error)),
        };
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("pftrace")) {
            return Err(ReadError::new(path, "it is a Perfetto trace, and only OTLP is read"));
        }
        let mut parts = vec![open(path.to_owned())?];
        // It is the file behind a link that is rotated.
        let target = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
        let earlier = rotated_part(target.as_deref().unwrap_or(path));
        if earlier.is_file() {
            let (shown, name) = (earlier.display(), path.display());
            warn(format_args!("reading {shown} first, which was rotated out of {name}"));
            parts.insert(0, open(earlier)?);
        }
        Ok(Self { parts })
    }

    /// `copy` holds what came through the pipe at `path`.
    pub fn of_copy(path: &Path, copy: File) -> Self {
        Self { parts: vec![(path.to_owned(), copy)] }
    }

    /// The same files from their starts, even if they have been rotated since. Read one at a time.
    pub fn rewound(&self) -> Result<Self, ReadError> {
        let rewind = |(path, file): &(PathBuf, File)| {
            let file = file.try_clone().and_then(|mut file| file.rewind().map(|()| file));
            Ok((path.clone(), file.map_err(|error| ReadError::new(path, error))?))
        };
        Ok(Self { parts: self.parts.iter().map(rewind).collect::<Result<_, _>>()? })
    }

    /// The files that will be read, in order.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.parts.iter().map(|(path, _)| path.as_path())
    }

    /// Their bytes on disk, or zero for a pipe.
    pub fn size(&self) -> u64 {
        self.parts.iter().filter_map(|(_, file)| file.metadata().ok()).map(|file| file.len()).sum()
    }

    /// Gives `export` all spans in the file's order, a few hundred of one resource at a time, with
    /// how much of [`size`](Self::size) has been read. Equal resources share one `Arc`.
    ///
    /// A file that is cut short gives its whole spans, and the caller is to warn of it. So does an
    /// invalid one, up to the place of the error.
    pub fn read(
        self,
        mut export: impl FnMut(&Arc<Resource>, &[Box<Span>], u64),
    ) -> Result<Contents, ReadError> {
        let position = Cell::new(0);
        let mut export = |resource: &_, spans: &[_]| export(resource, spans, position.get());
        let mut batch = Batch::new(&mut export);
        let mut is_cut_short = false;
        for (path, file) in self.parts {
            let outcome = read_part(Counted { inner: file, count: &position }, &mut batch);
            batch.flush();
            match outcome {
                Ok(()) => {}
                Err(Stop::Invalid(why)) => return Err(ReadError::new(&path, why)),
                Err(Stop::CutShort) => {
                    is_cut_short = true;
                    batch.counts.add_damage(1);
                }
            }
        }
        batch.notes.finish(&mut batch.counts);
        Ok(Contents { counts: batch.counts, is_cut_short })
    }

    /// Reads it into sinks, at the pace of the slowest, tells them its counts, and warns if it is
    /// cut short. The caller closes them.
    ///
    /// `progress` hears how much of [`size`](Self::size) has been read.
    pub fn feed(
        self,
        sinks: &mut [Box<dyn Sink>],
        mut progress: impl FnMut(u64),
    ) -> Result<Contents, ReadError> {
        let path = self.paths().last().unwrap_or(Path::new("")).to_owned();
        let fed = &mut *sinks;
        let contents = self.read(move |resource, spans, position| {
            for sink in &mut *fed {
                while sink.status().has_backpressure {
                    std::thread::sleep(Duration::from_micros(500));
                }
                sink.export(resource, spans);
            }
            progress(position);
        });
        for sink in sinks {
            contents.iter().for_each(|contents| sink.tick(&contents.counts, true));
        }
        contents.inspect(|contents| contents.warn_if_cut_short(&path))
    }
}

/// Reads one protobuf request.
pub fn read_request(
    request: &[u8],
    mut export: impl FnMut(&Arc<Resource>, &[Box<Span>]),
) -> Result<(), String> {
    let mut batch = Batch::new(&mut export);
    let outcome = protobuf::read_bare(request, &mut batch);
    batch.flush();
    outcome.map_err(|stop| match stop {
        Stop::CutShort => "the request is cut short".to_owned(),
        Stop::Invalid(why) => why,
    })
}

/// `NAME.rotated.EXT` for `NAME.EXT`, also if both have been gzipped since.
pub fn rotated_part(path: &Path) -> PathBuf {
    let Some(extension) = path.extension() else { return path.with_extension("rotated") };
    let mut rotated = match extension.eq_ignore_ascii_case("gz") {
        true => rotated_part(&path.with_extension("")),
        false => path.with_extension("rotated"),
    }
    .into_os_string();
    rotated.extend([".".as_ref(), extension]);
    rotated.into()
}

fn read_part(file: impl Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let (head, rest) = sniff::head(file)?;
    if !sniff::is_gzip(&head) {
        return read_plain(&head, rest, batch);
    }
    let (inner_head, rest) = sniff::head(MultiGzDecoder::new(head.chain(rest)))?;
    read_plain(&inner_head, rest, batch)
}

fn read_plain(head: &[u8], rest: impl Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let (layout, head) = sniff::layout(head).map_err(|why| Stop::Invalid(why.to_owned()))?;
    let input: &mut dyn Read = &mut head.chain(rest);
    match layout {
        Layout::Json => json::read(input, batch),
        Layout::Framed => protobuf::read_framed(input, batch),
        Layout::Bare => protobuf::read_bare(input, batch),
    }
}

struct Counted<'a, R> {
    inner: R,
    count: &'a Cell<u64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        self.count.set(self.count.get() + len as u64);
        Ok(len)
    }
}
