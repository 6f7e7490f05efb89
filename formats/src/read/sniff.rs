//! Tells a file's format from its first bytes.

use std::io::{self, Read};

use crate::compression::Compression;

const HEAD_BYTES: u64 = 256;

pub(super) enum Layout {
    /// Any number of JSON requests, however they are spread over lines.
    Json,
    /// JSON requests, each after its length.
    FramedJson,
    /// Protobuf requests, each after its length.
    Framed,
    /// One protobuf request, such as the body of an HTTP request.
    Bare,
}

/// The first bytes, and the rest. A compressed stream that is cut short says so again on the next read.
pub(super) fn head<R: Read>(mut input: R) -> io::Result<(Vec<u8>, R)> {
    let mut head = Vec::new();
    match input.by_ref().take(HEAD_BYTES).read_to_end(&mut head) {
        Err(error) if head.is_empty() || error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok((head, input)),
    }
}

pub(super) fn compression(head: &[u8]) -> Option<Compression> {
    match head {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        // The second is a skippable frame, with which `pzstd` begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Some(Compression::Zstd)
        }
        _ => None,
    }
}

/// Also gives `head` without its byte order mark.
pub(super) fn layout(head: &[u8]) -> Result<(Layout, &[u8]), String> {
    // A bare request starts with the byte of a line feed, but has other control bytes soon after.
    let is_text = head.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
    let start = head.trim_ascii_start().to_ascii_lowercase();
    match head {
        [0xef, 0xbb, 0xbf, text @ ..] => Ok((Layout::Json, text)),
        [0, _, _, _, b'{', b'"', ..] => Ok((Layout::FramedJson, head)),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{' | b'[', 0, ..] | [0, b'{' | b'[', 0, ..]
            if head.get(4) != Some(&b'\n') || head[0] != 0 =>
        {
            Err("it is UTF-16 text, and OTLP JSON must be UTF-8".into())
        }
        _ if compression(head).is_some() => {
            Err("it is compressed twice; decompress it once".into())
        }
        _ if start.starts_with(b"<!doctype html") || start.starts_with(b"<html") => {
            Err("it is a web page, and only OTLP is read".into())
        }
        // Tempo's errors are plain text.
        [first, ..] if is_text && first.is_ascii_alphanumeric() && !head.starts_with(b"null") => {
            let text = String::from_utf8_lossy(head);
            let line = text.lines().next().unwrap_or_default();
            Err(format!(
                "not OTLP JSON at line 1, but text, as in a server's error answer: \"{line:.200}\""
            ))
        }
        _ if is_text => Ok((Layout::Json, head)),
        [b'{' | b'[', ..] => Ok((Layout::Json, head)),
        [b'\n', ..] => Ok((Layout::Bare, head)),
        [0..8, ..] | [_, _, _, _, b'\n', ..] => Ok((Layout::Framed, head)),
        _ => Err("it starts like neither JSON, OTLP protobuf, gzip nor zstd".into()),
    }
}
