//! Tells a file's format from its first bytes.

use std::io::{self, Read};

const HEAD_BYTES: u64 = 256;
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";

pub(super) enum Layout {
    /// Any number of JSON requests, however they are spread over lines.
    Json,
    /// Protobuf requests, each after its length.
    Framed,
    /// One protobuf request, such as the body of an HTTP request.
    Bare,
}

/// The first bytes, and the rest. A gzip stream that is cut short says so again on the next read.
pub(super) fn head<R: Read>(mut input: R) -> io::Result<(Vec<u8>, R)> {
    let mut head = Vec::new();
    match input.by_ref().take(HEAD_BYTES).read_to_end(&mut head) {
        Err(error) if head.is_empty() || error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok((head, input)),
    }
}

pub(super) fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(b"\x1f\x8b")
}

/// Also gives `head` without its byte order mark.
pub(super) fn layout(head: &[u8]) -> Result<(Layout, &[u8]), &'static str> {
    // A bare request starts with the byte of a line feed, but has other control bytes soon after.
    let is_text = head.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
    match head {
        [0xef, 0xbb, 0xbf, text @ ..] => Ok((Layout::Json, text)),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{' | b'[', 0, ..] | [0, b'{' | b'[', 0, ..]
            if head.get(4) != Some(&b'\n') || head[0] != 0 =>
        {
            Err("it is UTF-16 text, and OTLP JSON must be UTF-8")
        }
        _ if [0, 4].iter().any(|at| head.get(*at..).is_some_and(|it| it.starts_with(ZSTD))) => {
            Err("it is compressed with zstd, and only gzip is read")
        }
        _ if head.to_ascii_lowercase().starts_with(b"<!doctype html") => {
            Err("it is a web page, and only OTLP is read")
        }
        _ if is_text => Ok((Layout::Json, head)),
        [b'{' | b'[', ..] => Ok((Layout::Json, head)),
        [b'\n', ..] => Ok((Layout::Bare, head)),
        [0..8, ..] | [_, _, _, _, b'\n', ..] => Ok((Layout::Framed, head)),
        _ => Err("it starts like neither OTLP JSON, OTLP protobuf nor gzip"),
    }
}
