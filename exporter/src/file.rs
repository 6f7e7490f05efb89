//! Trace files. Those of OTLP are laid out as the OpenTelemetry Collector's file exporter writes them.

use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use kernspan_analysis::Window;
use kernspan_engine::Sink;
use kernspan_probe::os::Held;
use kernspan_probe::warn;

use crate::delivery::{Delivery, Failure, Transport};
use crate::page::Page;
use crate::perfetto::{DeviceLayout, Perfetto};
use crate::pipeline::{Batching, Pipeline};
use crate::read::rotated_part;
use crate::shape::{Limits, Shaped};
use crate::{Json, Protobuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileFormat {
    /// One JSON request on each line.
    JsonLines,
    /// Protobuf requests, each after its length in 4 big-endian bytes.
    Otlp,
    /// Windows of Perfetto's packets.
    Perfetto,
    /// One web page.
    Page,
}

impl FileFormat {
    pub fn of(path: &Path) -> Result<Self, &'static str> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("jsonl") => Ok(Self::JsonLines),
            Some("otlp") => Ok(Self::Otlp),
            Some("pftrace") => Ok(Self::Perfetto),
            Some("html") => Ok(Self::Page),
            _ => Err("a trace file's name must end in .otlp, .jsonl, .pftrace or .html"),
        }
    }
}

/// The files that sessions have written, by [`identity`]. They stay open, and so locked, between
/// sessions.
static WRITTEN: Mutex<VecDeque<Written>> = Mutex::new(VecDeque::new());
type Written = ((u32, PathBuf), Held<File>);
/// A program that gives each session a new file must not run out of descriptors.
const REMEMBERED_FILES: usize = 16;

/// A trace file that is open, but keeps what it holds until all destinations are known to work.
pub(crate) struct Opened {
    path: PathBuf,
    file: File,
    format: FileFormat,
    /// Whether an earlier session of this process wrote it, which is then added to.
    is_continued: bool,
}

impl Opened {
    /// A child process inherits the variable that names its parent's file, and must not empty it.
    /// So a file that is in use is left alone, and one beside it taken.
    pub fn new(path: &Path, format: FileFormat) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let written = WRITTEN.try_lock();
        let is_continued =
            written.is_ok_and(|written| written.iter().any(|(known, _)| *known == identity(path)));
        let in_use =
            file.metadata()?.is_file() && matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if is_continued || !in_use {
            return Ok(Self { path: path.to_owned(), file, format, is_continued });
        }
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{}.", std::process::id()));
        name.push(path.extension().unwrap_or_default());
        let own = path.with_file_name(name);
        warn(format_args!(
            "another process is writing {}, so this one writes {}",
            path.display(),
            own.display()
        ));
        Self::new(&own, format)
    }

    /// `cap` is for the file and its rotated part together.
    pub fn into_sink(
        mut self,
        mut cap: Option<u64>,
        limits: Limits,
        layout: DeviceLayout,
    ) -> io::Result<Box<dyn Sink>> {
        let mut whole = 0;
        if self.file.metadata()?.is_file() {
            if !self.is_continued {
                self.file.set_len(0)?;
                // It would be read as the beginning of this trace.
                let _ = paths_of(&self.file).and_then(|[_, rotated]| fs::remove_file(rotated));
                if let Ok(mut written) = WRITTEN.try_lock() {
                    written.truncate(REMEMBERED_FILES - 1);
                    written.push_front((identity(&self.path), Held::aside(self.file.try_clone()?)));
                }
            }
            if self.format == FileFormat::Page {
                self.file.set_len(0)?;
            }
            whole = self.file.seek(SeekFrom::End(0))?;
        } else {
            cap = None;
        }
        let Self { path, file, format, .. } = self;
        let mut batching = Batching::FILE;
        batching.message_bytes = batching.message_bytes.min(cap.unwrap_or(u64::MAX) as usize / 8);
        let rotate_at = cap.map_or(u64::MAX, |cap| cap / 2);
        let writer = FileWriter { whole, rotate_at, ..FileWriter::new(file, format) };
        writer.into_sink(&path, batching, limits, layout)
    }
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
    FileWriter::new(file, format).into_sink(path, batching, Limits::UNSET, layout)
}

/// Where a file is now, whatever was renamed or changed directory since, and where it is rotated to.
fn paths_of(file: &File) -> io::Result<[PathBuf; 2]> {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let rotated = rotated_part(&path).unwrap_or_else(|| path.with_extension("rotated"));
    Ok([path, rotated])
}

/// The same for two paths that this process would write to one file by.
pub(crate) fn identity(path: &Path) -> (u32, PathBuf) {
    (std::process::id(), path.canonicalize().unwrap_or_else(|_| path.to_owned()))
}

struct FileWriter {
    held: Held<File>,
    /// Where the file was last seen, for when the program closes its descriptor.
    path: Option<PathBuf>,
    format: FileFormat,
    /// The length of the whole messages in the file.
    whole: u64,
    rotate_at: u64,
    /// How many spans this session has put in the rotated part, and in the file.
    spans: [u64; 2],
    deleted: u64,
}

impl FileWriter {
    fn new(file: File, format: FileFormat) -> Self {
        let path = paths_of(&file).ok().map(|[path, _]| path);
        Self {
            held: Held::aside(file),
            path,
            format,
            whole: 0,
            rotate_at: u64::MAX,
            spans: [0; 2],
            deleted: 0,
        }
    }

    fn into_sink(
        self,
        path: &Path,
        batching: Batching,
        limits: Limits,
        layout: DeviceLayout,
    ) -> io::Result<Box<dyn Sink>> {
        let format = self.format;
        let delivery = Delivery::start(path.display().to_string(), vec![self], batching.delivery)?;
        // Another writer's spans may be in any order, so more of them are held to be matched.
        let (window, window_bytes) = match batching.delivery.is_upload {
            true => (Window::FILE, 8 * batching.message_bytes),
            false => (Window::LIVE, batching.message_bytes),
        };
        Ok(match format {
            FileFormat::JsonLines => {
                Shaped::whole(limits, Pipeline::<Json>::new(delivery, batching))
            }
            FileFormat::Otlp => {
                Shaped::whole(limits, Pipeline::<Protobuf>::new(delivery, batching))
            }
            FileFormat::Perfetto => Perfetto::sink(layout, delivery, window_bytes),
            FileFormat::Page => Page::sink(window, delivery),
        })
    }

    /// The file, opened again if the program has closed it.
    fn file(&mut self) -> io::Result<&File> {
        if self.held.get().is_none()
            && let Some(path) = self.path.as_ref().filter(|path| path.is_file())
        {
            let mut file = File::options().write(true).open(path)?;
            if self.held.was(&file) {
                let _ = file.try_lock();
                file.seek(SeekFrom::Start(self.whole))?;
                self.held = Held::aside(file);
            }
        }
        self.held.get().ok_or_else(|| io::Error::other("the program has closed its descriptor"))
    }

    fn rotate(&mut self) -> io::Result<()> {
        let mut full = self.file()?;
        let old = full.metadata()?;
        if old.nlink() == 0 {
            // Somebody has deleted the file, which frees no room until it is emptied.
            full.set_len(0)?;
            full.rewind()?;
        } else {
            let [path, rotated] = paths_of(full)?;
            fs::rename(&path, &rotated)?;
            let file =
                File::create_new(&path).inspect_err(|_| drop(fs::rename(&rotated, &path)))?;
            let _ = (file.try_lock(), file.set_permissions(old.permissions()));
            if let Ok(mut written) = WRITTEN.lock() {
                for (_, kept) in written.iter_mut().filter(|(_, kept)| kept.was(full)) {
                    *kept = Held::aside(file.try_clone()?);
                }
            }
            if self.spans[0] == 0 {
                warn(format_args!(
                    "{} has reached half its cap and is now {}, until the next half replaces it",
                    path.display(),
                    rotated.display()
                ));
            }
            (self.held, self.path) = (Held::aside(file), Some(path));
        }
        self.deleted += self.spans[0];
        (self.spans, self.whole) = ([self.spans[1], 0], 0);
        Ok(())
    }
}

impl Transport for FileWriter {
    /// An exit in the middle of a write would leave half a message.
    const GRACE: Duration = Duration::from_millis(500);

    fn deliver(&mut self, request: &Bytes, spans: u64) -> Result<(), Failure> {
        let length = (request.len() as u32).to_be_bytes();
        let parts: [&[u8]; 2] = match self.format {
            FileFormat::JsonLines => [request, b"\n"],
            FileFormat::Otlp => [&length, request],
            FileFormat::Perfetto | FileFormat::Page => [request, b""],
        };
        let bytes = (parts[0].len() + parts[1].len()) as u64;
        if self.whole > 0 && self.whole + bytes > self.rotate_at {
            let explain = |error| {
                format!("it cannot be rotated (KERNSPAN_OUTPUT_MIB=0 lifts the cap): {error}")
            };
            self.rotate().map_err(explain).map_err(Failure::give_up)?;
        }
        let whole = self.whole;
        let mut file = self.file().map_err(Failure::give_up)?;
        if let Err(error) = parts.iter().try_for_each(|part| file.write_all(part)) {
            // Half a message, left by a full disk, would make all later ones unreadable.
            if let Some(mut file) = self.held.get() {
                let _ = (file.set_len(whole), file.seek(SeekFrom::Start(whole)));
            }
            return Err(Failure::give_up(error));
        }
        self.whole += bytes;
        self.spans[1] += spans;
        Ok(())
    }

    fn take_deleted(&mut self) -> u64 {
        std::mem::take(&mut self.deleted)
    }
}
