//! A buffer for the value of a field that has to be formatted or encoded.

use std::{fmt, io};

use kernspan_probe::MAX_TEXT;

const ON_STACK: usize = 240;
/// More than a value may have, so that the probe cuts it at a character and counts the cut.
const MAX_BYTES: usize = MAX_TEXT + 4;

/// It allocates only for long values, and drops what is beyond the limit of a value.
#[derive(Default)]
pub struct Scratch(Bytes);

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "that variant spares the allocation")]
enum Bytes {
    #[default]
    Empty,
    Short([u8; ON_STACK], usize),
    Long(Vec<u8>),
}

impl Scratch {
    /// An empty one, which costs nothing until it is written to.
    #[inline(always)]
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.0 {
            Bytes::Empty => &[],
            Bytes::Short(bytes, length) => &bytes[..*length],
            Bytes::Long(bytes) => bytes,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes().len() == MAX_BYTES
    }

    fn push(&mut self, more: &[u8]) {
        if matches!(self.0, Bytes::Empty) {
            self.0 = Bytes::Short([0; ON_STACK], 0);
        }
        let more = &more[..more.len().min(MAX_BYTES - self.bytes().len())];
        match &mut self.0 {
            Bytes::Short(bytes, length) if *length + more.len() <= ON_STACK => {
                bytes[*length..][..more.len()].copy_from_slice(more);
                *length += more.len();
            }
            Bytes::Long(bytes) => bytes.extend_from_slice(more),
            _ => self.0 = Bytes::Long([self.bytes(), more].concat()),
        }
    }
}

/// It never fails, since a program's `Display` may unwrap the result.
impl fmt::Write for Scratch {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

impl io::Write for Scratch {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
