//! Trace files, laid out as the OpenTelemetry Collector's file exporter writes them.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use kernspan_engine::Sink;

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

/// Opens `path` for writing, but leaves what it holds until all destinations are known to work.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

pub(crate) fn sink(path: &Path, file: File, format: FileFormat) -> io::Result<Box<dyn Sink>> {
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    let (name, writer) = (path.display().to_string(), FileWriter { file, format, whole: 0 });
    match format {
        FileFormat::JsonLines => Pipeline::<Json>::start(name, writer),
        FileFormat::Otlp => Pipeline::<Protobuf>::start(name, writer),
    }
}

struct FileWriter {
    file: File,
    format: FileFormat,
    /// The length of the whole messages in the file.
    whole: u64,
}

impl Transport for FileWriter {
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
