//! From bytes to spans: takes off the compression, and chooses the decoder.

use std::io::{self, Read};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use kernspan_model::{Resource, Span};

use super::batch::Batch;
use super::error::Stop;
use super::sniff::{self, Compression, Layout};
use super::{json, protobuf};

/// Reads one protobuf request.
pub fn read_request(
    request: &[u8],
    mut export: impl FnMut(&Arc<Resource>, &[Box<Span>]),
) -> Result<(), String> {
    let mut export = |resource: &_, spans: &mut [_]| export(resource, spans);
    let mut batch = Batch::new(&mut export);
    let outcome = protobuf::read_bare(request, &mut batch);
    batch.flush();
    outcome.map_err(|stop| match stop {
        Stop::CutShort => "the request is cut short".to_owned(),
        Stop::Partial(why) | Stop::Invalid(why) => why,
    })
}

/// Reads a file in any format.
pub(super) fn read_file(file: &mut dyn Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let (head, rest) = sniff::head(file)?;
    let mut file = head.chain(rest);
    match sniff::compression(&head) {
        None => read_plain(&mut file, batch),
        Some(Compression::Gzip) => read_plain(&mut MultiGzDecoder::new(file), batch),
        Some(Compression::Zstd) => read_zstd(&mut file, batch),
        // Requests in a row are valid JSON lines, or one valid protobuf request.
        Some(Compression::ZstdMessages) => read_zstd(&mut Unframed(file.take(0)), batch),
    }
}

#[cfg(feature = "zstd")]
fn read_zstd(file: &mut dyn Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    read_plain(&mut zstd::Decoder::new(file)?, batch).map_err(|stop| match stop {
        Stop::Invalid(why) => Stop::Invalid(format!("{why} (inside zstd)")),
        other => other,
    })
}

#[cfg(not(feature = "zstd"))]
fn read_zstd(_: &mut dyn Read, _: &mut Batch<'_>) -> Result<(), Stop> {
    Err(Stop::Invalid("it is compressed with zstd, which this build does not read".into()))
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
