//! Trace files, laid out as the OpenTelemetry Collector's file exporter writes them.

use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use kernspan_engine::Sink;
use kernspan_probe::warn;

use crate::pipeline::{Failure, Pipeline, Remedy, Transport};
use crate::{Json, Protobuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileFormat {
    /// One JSON request on each line.
    JsonLines,
    /// Protobuf requests, each after its length in 4 big-endian bytes.
    Otlp,
}

impl FileFormat {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "jsonl" => Some(Self::JsonLines),
            "otlp" => Some(Self::Otlp),
            _ => None,
        }
    }
}

/// The files that sessions have written, by [`identity`]. They stay open, and so locked, between
/// sessions.
static WRITTEN: Mutex<VecDeque<((u32, PathBuf), File)>> = Mutex::new(VecDeque::new());
/// A program that gives each session a new file must not run out of descriptors.
const REMEMBERED_FILES: usize = 16;

/// A trace file that is open, but keeps what it holds until all destinations are known to work.
pub(crate) struct Opened {
    path: PathBuf,
    file: File,
    format: FileFormat,
    /// Whether an earlier session of this process wrote it, which is then added to.
    is_continued: bool,
}

impl Opened {
    /// A child process inherits the variable that names its parent's file, and must not empty it.
    /// So a file that is in use is left alone, and one beside it taken.
    pub fn new(path: &Path, format: FileFormat) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let written = WRITTEN.try_lock();
        let is_continued =
            written.is_ok_and(|written| written.iter().any(|(known, _)| *known == identity(path)));
        let in_use =
            file.metadata()?.is_file() && matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if is_continued || !in_use {
            return Ok(Self { path: path.to_owned(), file, format, is_continued });
        }
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{}.", std::process::id()));
        name.push(path.extension().unwrap_or_default());
        let own = path.with_file_name(name);
        warn(format_args!(
            "another process is writing {}, so this one writes {}",
            path.display(),
            own.display()
        ));
        Self::new(&own, format)
    }

    pub fn into_sink(mut self) -> io::Result<Box<dyn Sink>> {
        let mut whole = 0;
        if self.file.metadata()?.is_file() {
            if !self.is_continued {
                self.file.set_len(0)?;
                if let Ok(mut written) = WRITTEN.try_lock() {
                    written.truncate(REMEMBERED_FILES - 1);
                    written.push_front((identity(&self.path), self.file.try_clone()?));
                }
            }
            whole = self.file.seek(SeekFrom::End(0))?;
        }
        let Self { path, file, format, .. } = self;
        let (name, writer) = (path.display().to_string(), FileWriter { file, format, whole });
        match format {
            FileFormat::JsonLines => Pipeline::<Json>::start(name, writer),
            FileFormat::Otlp => Pipeline::<Protobuf>::start(name, writer),
        }
    }
}

/// The same for two paths that this process would write to one file by.
pub(crate) fn identity(path: &Path) -> (u32, PathBuf) {
    (std::process::id(), path.canonicalize().unwrap_or_else(|_| path.to_owned()))
}

struct FileWriter {
    file: File,
    format: FileFormat,
    /// The length of the whole messages in the file.
    whole: u64,
}

impl Transport for FileWriter {
    /// An exit in the middle of a write would leave half a message.
    const GRACE: Duration = Duration::from_millis(500);

    fn deliver(&mut self, request: &[u8]) -> Result<(), Failure> {
        let length = (request.len() as u32).to_be_bytes();
        let parts = match self.format {
            FileFormat::JsonLines => [request, b"\n"],
            FileFormat::Otlp => [&length, request],
        };
        match parts.iter().try_for_each(|part| self.file.write_all(part)) {
            Ok(()) => {
                self.whole += (parts[0].len() + parts[1].len()) as u64;
                Ok(())
            }
            Err(error) => {
                // Half a message, left by a full disk, would make all later ones unreadable.
                let _ = self.file.set_len(self.whole);
                let _ = self.file.seek(SeekFrom::Start(self.whole));
                Err(Failure { reason: error.to_string(), remedy: Remedy::GiveUp(u64::MAX) })
            }
        }
    }
}
