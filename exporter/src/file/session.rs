//! The files that a session writes.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use kernspan_formats::{FileFormat, FileOptions, Message};
use kernspan_model::Destination;
use kernspan_probe::os::GuardedFd;

use super::open;
use super::recording::Recording;
use super::stream::{MESSAGE_BYTES, QUEUE_MIB, Stream, WRITE_GRACE};
use crate::delivery::{self, Failure, Transport};
use crate::queue::{QueuePolicy, Removed};

type Shared = Arc<Mutex<Recording>>;

/// The recordings of this process's sessions, by [`identity`]. They stay open, and so locked, between
/// sessions.
static WRITTEN: Mutex<VecDeque<((u32, PathBuf), Shared)>> = Mutex::new(VecDeque::new());
/// A program that gives each session a new file must not run out of descriptors.
const REMEMBERED_FILES: usize = 16;

/// A trace file that is open. What it holds stays as it is until the session writes to it, has run
/// for a second, or is shut down.
pub struct Opened {
    path: PathBuf,
    format: FileFormat,
    target: Target,
}

enum Target {
    Recording(Shared),
    Stream(File),
}

impl Opened {
    /// Opens or creates it.
    pub fn new(path: &Path, format: FileFormat) -> io::Result<Self> {
        if open::is_stream(path) {
            let target = Target::Stream(File::options().append(true).open(path)?);
            return Ok(Self { path: path.to_owned(), format, target });
        }
        let own = open::own_name(path);
        let earlier = [path, &own].into_iter().find_map(|path| Some((path, resume(path)?)));
        let (path, recording) = match earlier {
            Some((path, recording)) => (path.to_owned(), recording),
            None => {
                let (path, file) = open::locked(path)?;
                let recording = Arc::new(Mutex::new(Recording::new(&path, file, format)?));
                (path, recording)
            }
        };
        Ok(Self { path, format, target: Target::Recording(recording) })
    }

    /// Starts the thread that writes it. `cap` is for the file, its rotated part and the previous
    /// recordings together.
    pub fn start(self, cap: Option<u64>, mut options: FileOptions) -> io::Result<Destination> {
        let Self { path, format, target } = self;
        let (name, policy) = (path.display().to_string(), QueuePolicy::of_mib(QUEUE_MIB));
        options.message_bytes = MESSAGE_BYTES;
        let queue = match target {
            Target::Stream(file) => delivery::start(
                name.clone(),
                vec![Stream(GuardedFd::renumbered(file), format)],
                policy,
            )?,
            Target::Recording(recording) => {
                let cap = cap.unwrap_or(u64::MAX);
                options.message_bytes = MESSAGE_BYTES.min((cap / 32) as usize);
                options.can_rewrite = true;
                if let Ok(mut written) = WRITTEN.try_lock() {
                    written.retain(|(_, known)| !Arc::ptr_eq(known, &recording));
                    written.truncate(REMEMBERED_FILES - 1);
                    written.push_front((identity(&path), Arc::clone(&recording)));
                }
                let queue = delivery::start(name.clone(), vec![Writer { recording, cap }], policy)?;
                // An empty file is no valid document, and has nothing to lose.
                if format.blank_document.is_some() && path.metadata().is_ok_and(|it| it.len() == 0)
                {
                    queue.push(Message::default());
                }
                queue
            }
        };
        Ok(Destination {
            name: Some(name),
            input: format.input,
            sink: (format.sink)(queue, options),
        })
    }
}

/// The recording that an earlier session of this process has left at `path`, if it is still there.
fn resume(path: &Path) -> Option<Shared> {
    let (mut written, identity) = (WRITTEN.try_lock().ok()?, identity(path));
    let index = written.iter().position(|(known, _)| *known == identity)?;
    let is_there = written[index].1.try_lock().ok()?.resume(path);
    let (_, recording) = if is_there { written[index].clone() } else { written.remove(index)? };
    is_there.then_some(recording)
}

/// The same for two paths that this process would write to one file by.
pub fn identity(path: &Path) -> (u32, PathBuf) {
    (std::process::id(), path.canonicalize().unwrap_or_else(|_| path.to_owned()))
}

/// One session's handle on a recording.
struct Writer {
    recording: Shared,
    cap: u64,
}

impl Transport for Writer {
    const GRACE: Duration = WRITE_GRACE;
    const WANTS_CHECKS: bool = true;

    fn deliver(&mut self, request: &Bytes, spans: u64) -> Result<(), Failure> {
        let mut recording = self.recording.lock().unwrap_or_else(PoisonError::into_inner);
        recording.write(request, spans, self.cap).map_err(Failure::give_up)
    }

    fn take_removed(&mut self) -> Removed {
        std::mem::take(&mut self.recording.lock().unwrap_or_else(PoisonError::into_inner).removed)
    }
}
