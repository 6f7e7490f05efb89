//! Trace files.

mod format;
mod open;
mod previous;
mod recording;
mod stream;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use kernspan_analysis::Window;
use kernspan_engine::Sink;

use crate::delivery::{Delivery, Failure, Removed, Transport};
use crate::page::Page;
use crate::perfetto::{DeviceLayout, Perfetto};
use crate::pipeline::{Batching, Pipeline};
use crate::shape::{Limits, Shaped};
pub(crate) use format::FileFormat;
use kernspan_formats::otlp::{Json, Protobuf};
use recording::Recording;
use stream::Stream;

/// How long a write may go on past the shutdown's deadline. An exit in the middle of one would leave
/// half a message.
const WRITE_GRACE: Duration = Duration::from_millis(500);

type Shared = Arc<Mutex<Recording>>;

/// The recordings of this process's sessions, by [`identity`]. They stay open, and so locked, between
/// sessions.
static WRITTEN: Mutex<VecDeque<((u32, PathBuf), Shared)>> = Mutex::new(VecDeque::new());
/// A program that gives each session a new file must not run out of descriptors.
const REMEMBERED_FILES: usize = 16;

/// A trace file that is open. What it holds stays as it is until the session writes to it, has run
/// for a second, or is closed.
pub(crate) struct Opened {
    path: PathBuf,
    format: FileFormat,
    target: Target,
}

enum Target {
    Recording(Shared),
    Stream(File),
}

impl Opened {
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

    /// `cap` is for the file, its rotated part and the previous recordings together.
    pub fn into_sink(
        self,
        cap: Option<u64>,
        limits: Limits,
        layout: DeviceLayout,
    ) -> io::Result<Box<dyn Sink>> {
        let Self { path, format, target } = self;
        let (name, mut batching) = (path.display().to_string(), Batching::FILE);
        let is_regular = matches!(target, Target::Recording(_));
        let delivery = match target {
            Target::Stream(file) => {
                Delivery::start(name, vec![Stream::new(file, format)], batching.delivery)?
            }
            Target::Recording(recording) => {
                let cap = cap.unwrap_or(u64::MAX);
                batching.message_bytes = batching.message_bytes.min((cap / 32) as usize);
                if let Ok(mut written) = WRITTEN.try_lock() {
                    written.retain(|(_, known)| !Arc::ptr_eq(known, &recording));
                    written.truncate(REMEMBERED_FILES - 1);
                    written.push_front((identity(&path), Arc::clone(&recording)));
                }
                let writers = vec![Writer { recording, cap }];
                let delivery = Delivery::start(name, writers, batching.delivery)?;
                // An empty file is no valid page, and has nothing to lose.
                if format == FileFormat::Page && path.metadata().is_ok_and(|it| it.len() == 0) {
                    delivery.queue.push_empty();
                }
                delivery
            }
        };
        Ok(encoder(format, delivery, batching, (limits, layout), is_regular))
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

/// The sink for spans from another file, which can wait, and must arrive as they are.
pub(crate) fn conversion(
    path: &Path,
    file: File,
    format: FileFormat,
    layout: DeviceLayout,
) -> io::Result<Box<dyn Sink>> {
    let mut batching = Batching::FILE;
    batching.delivery.is_upload = true;
    let streams = vec![Stream::new(file, format)];
    let delivery = Delivery::start(path.display().to_string(), streams, batching.delivery)?;
    Ok(encoder(format, delivery, batching, (Limits::UNSET, layout), false))
}

/// `can_rewrite` says whether a later message may replace an earlier one.
fn encoder(
    format: FileFormat,
    delivery: Delivery,
    batching: Batching,
    (limits, layout): (Limits, DeviceLayout),
    can_rewrite: bool,
) -> Box<dyn Sink> {
    // Another writer's spans may be in any order, so more of them are held to be matched.
    let (window, window_bytes) = match batching.delivery.is_upload {
        true => (Window::FILE, 8 * batching.message_bytes),
        false => (Window::LIVE, batching.message_bytes),
    };
    match format {
        FileFormat::JsonLines => Shaped::whole(limits, Pipeline::<Json>::new(delivery, batching)),
        FileFormat::Otlp => Shaped::whole(limits, Pipeline::<Protobuf>::new(delivery, batching)),
        FileFormat::Perfetto => Perfetto::sink(layout, delivery, window_bytes),
        FileFormat::Page => Page::sink(window, delivery, can_rewrite),
    }
}

/// The same for two paths that this process would write to one file by.
pub(crate) fn identity(path: &Path) -> (u32, PathBuf) {
    (std::process::id(), path.canonicalize().unwrap_or_else(|_| path.to_owned()))
}

/// One session's way into a recording.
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
