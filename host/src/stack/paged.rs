//! A part of a file, for gimli to read through a small cache.
//!
//! A copy of a large library would take gigabytes, and a mapping raises SIGBUS if it is truncated.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use gimli::{Error, LittleEndian, Reader, ReaderOffsetId, Result};

const PAGE: usize = 4096;
const CACHED_PAGES: usize = 64;
/// Longer strings are an error.
const MAX_STRING: usize = 64 << 10;

#[derive(Debug)]
struct Cache {
    file: File,
    /// Each with its number, which decides its place.
    pages: RefCell<Vec<(usize, Vec<u8>)>>,
}

#[derive(Clone, Debug)]
pub(super) struct Paged {
    cache: Rc<Cache>,
    start: usize,
    len: usize,
}

impl Paged {
    pub fn new(file: File) -> Self {
        let pages = RefCell::new(vec![(usize::MAX, Vec::new()); CACHED_PAGES]);
        Self { cache: Rc::new(Cache { file, pages }), start: 0, len: isize::MAX as usize }
    }

    pub fn file(&self) -> &File {
        &self.cache.file
    }

    /// Empty if it is out of range.
    pub fn part(&self, offset: u64, len: u64) -> Self {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len as u64);
        let (offset, len) = if fits { (offset as usize, len as usize) } else { (0, 0) };
        Self { cache: self.cache.clone(), start: self.start + offset, len }
    }

    /// Gives `look` the bytes from `offset` to the end of their page, of which there is at least one.
    fn peek<R>(&self, offset: usize, look: impl FnOnce(&[u8]) -> R) -> Result<R> {
        self.require(offset + 1)?;
        let (wanted, within) = ((self.start + offset) / PAGE, (self.start + offset) % PAGE);
        let (number, page) = &mut self.cache.pages.borrow_mut()[wanted % CACHED_PAGES];
        if *number != wanted {
            page.resize(PAGE, 0);
            let read = self.cache.file.read_at(page, (wanted * PAGE) as u64).unwrap_or(0);
            page.truncate(read);
            *number = wanted;
        }
        let end = page.len().min(within + self.len - offset);
        page.get(within..end).filter(|bytes| !bytes.is_empty()).map(look).ok_or(Error::Io)
    }

    fn require(&self, len: usize) -> Result<()> {
        if len <= self.len { Ok(()) } else { Err(Error::UnexpectedEof(self.offset_id())) }
    }
}

impl Reader for Paged {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.len
    }

    fn empty(&mut self) {
        self.len = 0;
    }

    fn truncate(&mut self, len: usize) -> Result<()> {
        self.require(len).map(|()| self.len = len)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.start).filter(|offset| *offset <= self.len)
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut offset = 0;
        while offset < MAX_STRING {
            match self
                .peek(offset, |bytes| bytes.iter().position(|it| *it == byte).ok_or(bytes.len()))?
            {
                Ok(index) => return Ok(offset + index),
                Err(searched) => offset += searched,
            }
        }
        Err(Error::Io)
    }

    fn skip(&mut self, len: usize) -> Result<()> {
        self.require(len).map(|()| (self.start, self.len) = (self.start + len, self.len - len))
    }

    fn split(&mut self, len: usize) -> Result<Self> {
        let front = self.part(0, len as u64);
        self.skip(len).map(|()| front)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; Some(self.len).filter(|len| *len <= MAX_STRING).ok_or(Error::Io)?];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        self.to_string_lossy()
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    fn read_slice(&mut self, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let copied = self.peek(0, |bytes| {
                let len = bytes.len().min(out.len());
                out[..len].copy_from_slice(&bytes[..len]);
                len
            })?;
            self.skip(copied)?;
            out = &mut out[copied..];
        }
        Ok(())
    }
}
