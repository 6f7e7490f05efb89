//! A file or a pipe that gives the same bytes each time it is read.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// The device and the inode.
pub(super) type FileId = (u64, u64);

pub(super) struct Source {
    pub path: PathBuf,
    pub id: FileId,
    /// Its bytes on disk, or zero for a pipe that has not been read.
    pub size: u64,
    /// Whether it has been read. A file that is still being written then stays at its `size`.
    is_read: bool,
    handle: Handle,
}

enum Handle {
    /// It stays the same file if it is rotated meanwhile.
    Open(File),
    Closed,
    Pipe(File),
    /// Why it cannot be read again.
    Failed(String),
}

impl Source {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Self::new(File::open(&path)?, path)
    }

    pub fn new(file: File, path: PathBuf) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let handle = if metadata.is_file() { Handle::Open(file) } else { Handle::Pipe(file) };
        #[cfg(unix)]
        let id = (metadata.dev(), metadata.ino());
        // The standard library does not give Windows's own ids of files.
        #[cfg(not(unix))]
        let id = {
            let whole = path.canonicalize().unwrap_or_else(|_| path.clone());
            (0, std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, whole))
        };
        Ok(Self { path, id, size: metadata.len(), is_read: false, handle })
    }

    /// Gives up its descriptor. It is then opened each time it is read.
    pub fn close(&mut self) {
        if matches!(self.handle, Handle::Open(_)) {
            self.handle = Handle::Closed;
        }
    }

    /// Lets `read` have the bytes from the start, and adds how many it takes to `position`.
    pub fn read<T>(
        &mut self,
        position: &Cell<u64>,
        read: impl FnOnce(&mut dyn Read) -> T,
    ) -> io::Result<T> {
        let (file, copy) = match &self.handle {
            Handle::Open(file) => (file, None),
            Handle::Closed => (&File::open(&self.path)?, None),
            Handle::Pipe(pipe) => (pipe, Some(tempfile::tempfile())),
            Handle::Failed(why) => return Err(io::Error::other(why.clone())),
        };
        if copy.is_none() {
            (&*file).rewind()?;
        }
        let (limit, start) = (if self.is_read { self.size } else { u64::MAX }, position.get());
        let mut reader = Tee { input: file.take(limit), copy, position, failure: None };
        let outcome = read(&mut reader);
        let Tee { copy, failure, .. } = reader;
        match copy {
            None => {}
            Some(Ok(copy)) => self.handle = Handle::Open(copy),
            Some(Err(error)) => {
                let why = "a pipe is read again from a copy, which could not be written in TMPDIR";
                self.handle = Handle::Failed(format!("{why}: {}", error.kind()));
            }
        }
        // A later pass would take the place of the failure for the end.
        if let Some(why) = failure {
            self.handle = Handle::Failed(why);
        }
        if !std::mem::replace(&mut self.is_read, true) {
            self.size = position.get() - start;
        }
        Ok(outcome)
    }
}

/// Counts what is read, and copies it. A copy that fails matters only if it is needed later.
struct Tee<'a> {
    input: io::Take<&'a File>,
    copy: Option<io::Result<File>>,
    position: &'a Cell<u64>,
    failure: Option<String>,
}

impl Read for Tee<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer).inspect_err(|error| {
            self.failure = (error.kind() != io::ErrorKind::Interrupted).then(|| error.to_string());
        })?;
        self.position.set(self.position.get() + len as u64);
        if let Some(Ok(copy)) = &mut self.copy
            && let Err(error) = copy.write_all(&buffer[..len])
        {
            self.copy = Some(Err(error));
        }
        Ok(len)
    }
}
