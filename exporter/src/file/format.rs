//! How each format lies in a file. Those of OTLP are laid out as the OpenTelemetry Collector's file
//! exporter writes them.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use kernspan_model::Resource;

use crate::page;
use kernspan_formats::otlp::{Json, MessageBuilder, Protobuf};

/// So much of a file tells whether it has any spans.
const HEAD_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileFormat {
    /// One JSON request on each line.
    JsonLines,
    /// Protobuf requests, each after its length in 4 big-endian bytes.
    Otlp,
    /// Windows of Perfetto's packets.
    Perfetto,
    /// One web page.
    Page,
}

impl FileFormat {
    pub fn of(path: &Path) -> Result<Self, &'static str> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("jsonl") => Ok(Self::JsonLines),
            Some("otlp") => Ok(Self::Otlp),
            Some("pftrace") => Ok(Self::Perfetto),
            Some("html") => Ok(Self::Page),
            _ => Err("a trace file's name must end in .otlp, .jsonl, .pftrace or .html"),
        }
    }

    /// Adds a message, in one system call as a rule, so that no truncation can come in the middle.
    /// Gives how many bytes that took.
    pub(super) fn append(self, mut file: &File, message: &[u8]) -> io::Result<u64> {
        let length = (message.len() as u32).to_be_bytes();
        let parts: [&[u8]; 2] = match self {
            Self::JsonLines => [message, b"\n"],
            Self::Otlp => [&length, message],
            Self::Perfetto | Self::Page => [message, b""],
        };
        let mut written = file.write_vectored(&parts.map(IoSlice::new))?;
        for part in parts {
            file.write_all(part.get(written..).unwrap_or_default())?;
            written = written.saturating_sub(part.len());
        }
        Ok((parts[0].len() + parts[1].len()) as u64)
    }

    /// The message for a resource with no spans, in the formats that have such notes.
    pub(super) fn note(self, note: &Resource) -> Option<Vec<u8>> {
        match self {
            Self::JsonLines => Some(MessageBuilder::<Json>::default().finish(note, vec![]).bytes),
            Self::Otlp => Some(MessageBuilder::<Protobuf>::default().finish(note, vec![]).bytes),
            Self::Perfetto | Self::Page => None,
        }
    }

    /// Whether the file is what a run with no spans leaves.
    pub(super) fn is_blank(self, file: &File) -> bool {
        let mut head = [0; HEAD_BYTES];
        let Ok(head) = file.read_at(&mut head, 0).map(|length| &head[..length]) else {
            return file.metadata().is_ok_and(|it| it.len() == 0);
        };
        match self {
            _ if head.is_empty() => true,
            Self::Perfetto => is_one_packet(head),
            Self::Page => page::is_blank(head),
            Self::JsonLines | Self::Otlp => false,
        }
    }
}

/// A Perfetto trace with no spans has only the packet that begins a window.
fn is_one_packet(trace: &[u8]) -> bool {
    let Some(mut packet) = trace.strip_prefix(b"\n") else { return false };
    prost::decode_length_delimiter(&mut packet).is_ok_and(|length| length == packet.len())
}
