//! A trace in a regular file. It takes the place of an earlier one only when it begins, stays under
//! its cap by rotation, and goes on in a valid file whatever other programs do to its own.

use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use kernspan_formats::otlp::losses;
use kernspan_formats::{FileFormat, rotated_part};
use kernspan_model::Resource;
use kernspan_probe::os::GuardedFd;
use kernspan_probe::warn;

use super::open::{self, is_at};
use super::previous::Previous;
use crate::queue::Removed;

/// Room for a message's frame, and for the note that ends a part.
const SLACK_BYTES: u64 = 256;

/// The file, or the one that was rotated out of it.
#[derive(Clone, Copy, Default)]
struct Part {
    /// The length of its whole messages.
    bytes: u64,
    /// The spans that the present session has put in it.
    spans: u64,
}

pub(super) struct Recording {
    fd: GuardedFd<File>,
    /// Where the file belongs, with no links in it.
    path: PathBuf,
    format: FileFormat,
    /// `None` until the recording begins.
    previous: Option<Previous>,
    current: Part,
    rotated: Part,
    /// The spans of all its sessions and parts.
    spans: u64,
    /// What has not been reported to the session yet.
    pub removed: Removed,
}

impl Recording {
    /// `file` is locked.
    pub fn new(path: &Path, file: File, format: FileFormat) -> io::Result<Self> {
        let (previous, current, rotated, removed) = Default::default();
        let (fd, path) = (GuardedFd::renumbered(file), path.canonicalize()?);
        Ok(Self { fd, path, format, previous, current, rotated, spans: 0, removed })
    }

    /// Makes it ready for a later session of the process, which adds to it, unless it is a page or
    /// has been changed. False if `path` is another file by now.
    pub fn resume(&mut self, path: &Path) -> bool {
        let Some(found) = self.metadata().ok().filter(|it| is_at(it, path)) else { return false };
        if self.format.blank_document.is_some() || found.len() != self.current.bytes {
            self.previous = None;
        }
        (self.current.spans, self.rotated.spans) = (0, 0);
        true
    }

    /// An empty message only has the file checked. `cap` is for all that is kept under its name.
    pub fn write(&mut self, message: &[u8], spans: u64, cap: u64) -> io::Result<()> {
        match self.previous {
            None => self.begin()?,
            Some(_) => self.check()?,
        }
        let bytes = message.len() as u64 + SLACK_BYTES;
        if let Some(blank) = self.format.blank_document {
            self.make_room(cap, bytes.max(self.current.bytes));
            return match message {
                [] if self.current.bytes > 0 => Ok(()),
                [] => self.rewrite(blank().as_bytes()),
                page => self.rewrite(page),
            };
        }
        if message.is_empty() {
            return Ok(());
        }
        let share = self.previous.as_ref().map_or(0, |previous| previous.share_of(cap));
        if self.current.bytes > SLACK_BYTES && self.current.bytes + bytes > (cap - share) / 2 {
            self.rotate().map_err(|error| {
                let why = "it cannot be rotated (KERNSPAN_OUTPUT_MIB=0 lifts the cap)";
                io::Error::other(format!("{why}: {error}"))
            })?;
        }
        self.make_room(cap, self.rotated.bytes + self.current.bytes + bytes);
        self.append(message)?;
        self.current.spans += spans;
        self.spans += spans;
        Ok(())
    }

    fn make_room(&mut self, cap: u64, needed: u64) {
        self.previous.iter_mut().for_each(|it| it.shrink_to(cap.saturating_sub(needed)));
    }

    /// The file, opened again if the program has closed it.
    fn file(&mut self) -> io::Result<&File> {
        if self.fd.get().is_none() {
            let file = open::for_appending(&self.path, false)?;
            // A forked child may still have the descriptor that holds the lock.
            if self.fd.was(&file) {
                let _ = file.try_lock();
                self.fd = GuardedFd::renumbered(file);
            }
        }
        self.fd.get().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn metadata(&mut self) -> io::Result<Metadata> {
        self.file()?.metadata()
    }

    /// Where the file is now, whatever has been renamed since it was opened.
    fn current_path(&mut self) -> Option<PathBuf> {
        let file = self.file().ok()?;
        let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
        is_at(&file.metadata().ok()?, &path).then_some(path)
    }

    fn begin(&mut self) -> io::Result<()> {
        let found = self.metadata().ok().filter(|it| it.nlink() > 0);
        if found.is_none_or(|it| self.path.exists() && !is_at(&it, &self.path)) {
            self.open_anew(None)?;
        }
        // The launcher names its default file once the program has a process id.
        self.path = self.current_path().unwrap_or_else(|| self.path.clone());
        self.clear(true)?;
        (self.rotated, self.spans) = Default::default();
        Ok(())
    }

    /// Makes the file empty, and keeps what it holds as a previous recording: with `is_whole`, also
    /// its rotated part.
    fn clear(&mut self, is_whole: bool) -> io::Result<()> {
        let (path, old) = (self.path.clone(), self.metadata()?);
        let has_rotated = is_whole && rotated_part(&path).metadata().is_ok_and(|it| it.len() > 0);
        let format = self.format;
        if !has_rotated && is_blank(format, self.file()?) {
            // A blank page stays until the next one replaces it.
            if format.blank_document.is_none() {
                self.file()?.set_len(0)?;
            }
            self.previous.get_or_insert_with(|| Previous::of(&path));
        } else {
            let (kept, previous) =
                Previous::keep(&path, self.file()?, is_whole).map_err(|error| {
                    io::Error::other(format!(
                        "the trace that it holds cannot be moved away: {error}"
                    ))
                })?;
            warn(format_args!("what {} held is kept as {}", path.display(), kept.display()));
            if is_at(&old, &kept) {
                self.open_anew(Some(&old))?;
                // Another process may have been quicker, so that this one has a name of its own now.
                if self.path != path {
                    return self.clear(true);
                }
            }
            self.previous = Some(previous);
        }
        self.current = Part::default();
        Ok(())
    }

    /// Takes whatever file is at the path now, or makes one with the permissions of `like`.
    fn open_anew(&mut self, like: Option<&Metadata>) -> io::Result<()> {
        if open::is_stream(&self.path) {
            return Err(io::Error::other("something that is no regular file has taken its place"));
        }
        let (path, file) = open::locked(&self.path)?;
        let _ = like.map(|old| file.set_permissions(old.permissions()));
        (self.fd, self.path) = (GuardedFd::renumbered(file), path);
        Ok(())
    }

    /// Notices what other programs have done to the file, and goes on in a valid one.
    fn check(&mut self) -> io::Result<()> {
        let found = match self.metadata() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            found => found.ok().filter(|it| it.nlink() > 0),
        };
        let is_in_place = found.as_ref().is_some_and(|it| is_at(it, &self.path));
        let is_replaced = !is_in_place && self.path.exists();
        let length = found.as_ref().map(Metadata::len);
        let is_page = self.format.blank_document.is_some();
        // One that has only been renamed is followed, but a page is written by its path.
        let is_moved = is_replaced || is_page && !is_in_place && self.current_path().is_some();
        let what = match length {
            None if is_replaced => "replaced",
            None => "deleted",
            Some(_) if is_moved => "moved away",
            // The blank page of an earlier run may still be there.
            Some(_) if is_page && self.current.bytes == 0 => return Ok(()),
            Some(length) if length < self.current.bytes => "truncated",
            Some(length) if length > self.current.bytes => "written to",
            Some(_) => return Ok(()),
        };
        let name = self.path.display().to_string();
        if length.is_none() || is_moved {
            self.open_anew(None)?;
        }
        let spans = std::mem::take(&mut self.current.spans);
        let cost = if is_page || spans == 0 {
            String::new()
        } else if is_replaced && length == Some(self.current.bytes) {
            format!(", with {spans} spans")
        } else {
            self.removed.by_others += spans;
            format!(", so the {spans} spans that it held count as lost")
        };
        warn(format_args!("{name} was {what} by another program{cost}; it is begun anew"));
        self.clear(false)?;
        self.note(&losses::head_note(self.spans))
    }

    fn rotate(&mut self) -> io::Result<()> {
        let old = self.metadata()?;
        self.path = self.current_path().unwrap_or_else(|| self.path.clone());
        let (path, rotated) = (self.path.clone(), rotated_part(&self.path));
        fs::rename(&path, &rotated)?;
        // The note is only for somebody who reads this part alone.
        let _ = self.note(&losses::tail_note());
        if self.rotated.bytes == 0 {
            warn(format_args!(
                "{} has reached half its cap and is now {}, until the next half replaces it",
                path.display(),
                rotated.display()
            ));
        }
        self.removed.by_rotation += std::mem::take(&mut self.rotated).spans;
        self.open_anew(Some(&old)).inspect_err(|_| drop(fs::rename(&rotated, &path)))?;
        self.rotated = self.current;
        self.clear(false)?;
        self.note(&losses::head_note(self.spans))
    }

    fn note(&mut self, note: &Resource) -> io::Result<()> {
        let encode = self.format.encode_note.filter(|_| self.spans > 0);
        encode.map_or(Ok(()), |encode| self.append(&encode(note)))
    }

    fn append(&mut self, message: &[u8]) -> io::Result<()> {
        let (format, whole) = (self.format, self.current.bytes);
        let file = self.file()?;
        // Half a message, left by a full disk, would make all later ones unreadable.
        let bytes = format.append(file, message).inspect_err(|_| drop(file.set_len(whole)))?;
        self.current.bytes += bytes;
        Ok(())
    }

    /// Replaces the page at one stroke, so that a reader or a kill never meets half of one.
    fn rewrite(&mut self, page: &[u8]) -> io::Result<()> {
        let old = self.metadata()?;
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        // The lock makes this name ours, and the next run removes what a kill has left of it.
        let draft = self.path.with_file_name(format!(".{name}.draft"));
        let _ = fs::remove_file(&draft);
        if let Ok(file) = File::options().read(true).append(true).create_new(true).open(&draft) {
            let _ = (file.try_lock(), file.set_permissions(old.permissions()));
            let written = self.format.append(&file, page);
            if let Ok(bytes) = written
                && fs::rename(&draft, &self.path).is_ok()
            {
                (self.fd, self.current.bytes) = (GuardedFd::renumbered(file), bytes);
                return Ok(());
            }
            let _ = fs::remove_file(&draft);
            written?;
        }
        // A file that is mounted, or whose folder cannot be written, can only be written in place.
        self.file()?.set_len(0)?;
        self.current.bytes = 0;
        self.append(page)
    }
}

/// Whether the file is what a run with no spans leaves.
fn is_blank(format: FileFormat, mut file: &File) -> bool {
    file.metadata().is_ok_and(|it| it.len() == 0)
        || file.rewind().and_then(|()| format.is_blank(file)).unwrap_or(false)
}
