//! From bytes to spans: takes off the compression, and chooses the decoder.

use std::io::{self, Read};
use std::sync::Arc;

use kernspan_model::{Resource, Span};

use super::batch::Batch;
use super::error::Stop;
use super::sniff::{self, Layout};
use super::{json, protobuf};
use crate::compression::Compression;

/// Reads an answer of Tempo or Jaeger, which may have no spans. Gives the reason if it is partial.
pub fn read_answer(
    mut answer: &[u8],
    mut export: impl FnMut(&Arc<Resource>, &[Box<Span>]),
) -> Result<Option<String>, String> {
    let mut export = |resource: &_, spans: &mut [_]| export(resource, spans);
    let mut batch = Batch::new(&mut export);
    let outcome = read_plain(&mut answer, &mut batch);
    batch.flush();
    match outcome {
        Ok(()) | Err(Stop::EmptyAnswer) => Ok(None),
        Err(Stop::Partial(why)) => Ok(Some(why)),
        Err(Stop::CutShort) => Ok(Some("the answer ends in the middle".to_owned())),
        Err(Stop::Invalid(why)) => Err(why),
    }
}

/// Reads a file in any format.
pub(super) fn read_file(file: &mut dyn Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let (head, rest) = sniff::head(file)?;
    let mut file = head.chain(rest);
    // The Collector's file exporter compresses each request by itself, and puts its length first.
    // Requests in a row are valid JSON lines, or one valid protobuf request.
    let after_length = sniff::compression(head.get(4..).unwrap_or_default());
    let (name, mut plain) = match (sniff::compression(&head), after_length) {
        (Some(Compression::Gzip), _) => ("gzip", Compression::Gzip.decoder(file)?),
        (Some(Compression::Zstd), _) => ("zstd", Compression::Zstd.decoder(file)?),
        (_, Some(Compression::Zstd)) => {
            ("zstd", Compression::Zstd.decoder(Unframed(file.take(0)))?)
        }
        _ => return read_plain(&mut file, batch),
    };
    read_plain(&mut plain, batch).map_err(|stop| match stop {
        Stop::Invalid(why) => Stop::Invalid(format!("{why} (inside {name})")),
        other => other,
    })
}

fn read_plain(input: &mut dyn Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let (head, rest) = sniff::head(input)?;
    let (layout, head) = sniff::layout(&head).map_err(Stop::Invalid)?;
    let input: &mut dyn Read = &mut head.chain(rest);
    match layout {
        Layout::Json => json::read(input, batch),
        Layout::FramedJson => json::read(&mut Unframed(input.take(0)), batch),
        Layout::Framed => protobuf::read_framed(input, batch),
        Layout::Bare => protobuf::read_bare(input, batch),
    }
}

/// The messages of a stream without the 4-byte length before each. The limit is what is left of one.
struct Unframed<R>(io::Take<R>);

impl<R: Read> Read for Unframed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.limit() == 0 {
            let (mut length, input) = ([0; 4], self.0.get_mut());
            if input.read(&mut length[..1])? == 0 {
                return Ok(0);
            }
            // If the length is cut short, every later read says so too.
            let outcome = input.read_exact(&mut length[1..]);
            self.0.set_limit(outcome.map_or(1, |()| u32::from_be_bytes(length).into()));
        }
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            len => Ok(len),
        }
    }
}
