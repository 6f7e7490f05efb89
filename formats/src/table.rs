//! The table of the formats that a trace file can have.

use std::io::{self, IoSlice, Read, Write};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use kernspan_model::{Resource, Sink, SinkInput};
use kernspan_processors::SpanLimits;

use crate::compression::Compression;
use crate::file_name::uncompressed_name;
use crate::otlp::{self, Json, MessageBuilder, Protobuf};
use crate::page::{self, Page};
use crate::perfetto::{self, DeviceLayout, Perfetto};
use crate::queue::MessageQueue;

/// The OTLP formats are laid out as the OpenTelemetry Collector's file exporter writes them.
const FORMATS: &[Format] = &[
    Format {
        extension: "otlp",
        sink: |queue, it| otlp::file_sink::<Protobuf>(queue, it.limits, it.message_bytes),
        input: SinkInput::Sampled,
        frame: |length| (length.to_be_bytes().into(), b""),
        encode_note: Some(MessageBuilder::<Protobuf>::note),
        is_blank: |_| false,
        blank_document: None,
    },
    Format {
        extension: "jsonl",
        sink: |queue, it| otlp::file_sink::<Json>(queue, it.limits, it.message_bytes),
        input: SinkInput::Sampled,
        frame: |_| (Vec::new(), b"\n"),
        encode_note: Some(MessageBuilder::<Json>::note),
        is_blank: |_| false,
        blank_document: None,
    },
    Format {
        extension: "pftrace",
        sink: |queue, it| {
            let window_bytes = it.message_bytes * if it.is_conversion { 8 } else { 1 };
            Perfetto::sink(it.device_layout, queue, window_bytes)
        },
        input: SinkInput::Sampled,
        frame: |_| (Vec::new(), b""),
        encode_note: None,
        is_blank: perfetto::is_blank,
        blank_document: None,
    },
    Format {
        extension: "html",
        sink: |queue, it| Page::sink(queue, it.can_rewrite),
        input: SinkInput::All,
        frame: |_| (Vec::new(), b""),
        encode_note: None,
        is_blank: page::is_blank,
        blank_document: Some(page::blank),
    },
];

/// A row of the table.
pub struct Format {
    extension: &'static str,
    /// Makes the sink that encodes its messages.
    pub sink: fn(Arc<dyn MessageQueue>, FileOptions) -> Box<dyn Sink>,
    /// Which spans that sink gets.
    pub input: SinkInput,
    /// What comes before and after a message of this length.
    frame: fn(u32) -> (Vec<u8>, &'static [u8]),
    /// Encodes a note about rotation, in a format that has [such notes](otlp::losses).
    pub encode_note: Option<fn(&Resource) -> Vec<u8>>,
    /// Whether a file that begins with these bytes is what a run with no spans leaves.
    is_blank: fn(&[u8]) -> bool,
    /// `Some` if each message is a whole document that replaces the last. It gives the empty one.
    pub blank_document: Option<fn() -> String>,
}

/// The settings of a file's sink.
#[derive(Clone, Copy, Default)]
pub struct FileOptions {
    /// For OTLP.
    pub limits: SpanLimits,
    /// For Perfetto.
    pub device_layout: DeviceLayout,
    /// The size at which a message ends.
    pub message_bytes: usize,
    /// Whether the spans come from another file. They may then be in any order, so more are buffered.
    pub is_conversion: bool,
    /// Whether a message can replace an earlier one, which it cannot in a pipe.
    pub can_rewrite: bool,
}

/// How a trace file is written.
#[derive(Clone, Copy)]
pub struct FileFormat {
    format: &'static Format,
    compression: Option<Compression>,
}

impl Deref for FileFormat {
    type Target = Format;

    fn deref(&self) -> &Format {
        self.format
    }
}

impl FileFormat {
    /// The one that the extensions of `path` name.
    pub fn of(path: &Path) -> Result<Self, String> {
        let (plain, compression) = (uncompressed_name(path), Compression::of(path));
        if compression == Some(Compression::Zstd) && cfg!(not(feature = "zstd")) {
            return Err("the Rust SDK writes no zstd: use .gz, or `kernspan run`".to_owned());
        }
        let extension = plain.extension().unwrap_or_default();
        let found = FORMATS.iter().find(|format| extension.eq_ignore_ascii_case(format.extension));
        found.map(|format| Self { format, compression }).ok_or_else(|| {
            let mut names = Vec::from_iter(FORMATS.iter().map(|format| format.extension));
            let (last, names) = (names.pop().unwrap_or_default(), names.join(", ."));
            format!("a trace file's name must end in .{names} or .{last}, and may add .gz or .zst")
        })
    }

    /// Whether `file` is what a run with no spans leaves.
    pub fn is_blank<'a>(&self, file: impl Read + 'a) -> io::Result<bool> {
        let plain: Box<dyn Read + 'a> = match self.compression {
            Some(compression) => compression.decoder(file)?,
            None => Box::new(file),
        };
        let mut head = Vec::new();
        plain.take(512).read_to_end(&mut head)?;
        Ok((self.format.is_blank)(&head))
    }

    /// Adds a message, in one system call as a rule, so that no truncation can come in the middle.
    /// Gives how many bytes that took.
    pub fn append(&self, mut file: impl Write, message: &[u8]) -> io::Result<u64> {
        let (before, after) = (self.frame)(message.len() as u32);
        let parts = [&before, message, after];
        if let Some(compression) = self.compression {
            let compressed = compression.compress(&parts.concat())?;
            return file.write_all(&compressed).map(|()| compressed.len() as u64);
        }
        let mut written = file.write_vectored(&parts.map(IoSlice::new))?;
        for part in parts {
            file.write_all(part.get(written..).unwrap_or_default())?;
            written = written.saturating_sub(part.len());
        }
        Ok(parts.iter().map(|part| part.len() as u64).sum())
    }
}
