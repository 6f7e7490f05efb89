//! The recordings that earlier runs left under a name. `NAME.EXT` is kept as `NAME.previous-N.EXT`,
//! with its rotated part, and the latest has the highest number.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::hash::BuildHasher;
use std::io::{self, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use kernspan_formats::{rotated_part, uncompressed_name, with_infix};
use kernspan_probe::{os, warn};
use rustc_hash::FxBuildHasher;

use super::open::for_appending;

const INFIX: &str = ".previous-";
const MAX_RECORDINGS: u32 = 1_000;

struct Part {
    number: u32,
    path: PathBuf,
    bytes: u64,
}

/// The files of the previous recordings.
#[derive(Default)]
pub(super) struct Previous {
    /// The oldest first.
    parts: VecDeque<Part>,
    has_warned_of_cap: bool,
}

impl Previous {
    /// Those that lie beside `path`.
    pub fn of(path: &Path) -> Self {
        let plain = uncompressed_name(path);
        let prefix = format!("{}{INFIX}", plain.file_stem().unwrap_or_default().display());
        let part = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let number =
                name.to_string_lossy().strip_prefix(&prefix)?.split('.').next()?.parse().ok()?;
            let (main, path) = (numbered(path, number), entry.path());
            let bytes = entry.metadata().ok().filter(|it| it.is_file())?.len();
            (path == main || path == rotated_part(&main))
                .then(|| ((number, path == main), Part { number, path, bytes }))
        };
        let entries = path.parent().and_then(|folder| fs::read_dir(folder).ok());
        let mut parts = Vec::from_iter(entries.into_iter().flatten().flatten().filter_map(part));
        parts.sort_by_key(|(order, _)| *order);
        Self { parts: parts.into_iter().map(|(_, part)| part).collect(), has_warned_of_cap: false }
    }

    /// Keeps what `file` holds at `path`, and with `is_whole` its rotated part too. Afterwards the
    /// file is no longer at `path`, or is empty. Gives where it is kept, and all that are there.
    pub fn keep(path: &Path, file: &File, is_whole: bool) -> io::Result<(PathBuf, Self)> {
        let keep_beside = |place: &Path| {
            let last = Self::of(place).parts.back().map_or(0, |part| part.number);
            let kept = numbered(place, last.saturating_add(1));
            let rotated = rotated_part(path);
            if is_whole && rotated.is_file() && fs::rename(&rotated, rotated_part(&kept)).is_err() {
                move_contents(&for_appending(&rotated, false)?, &rotated_part(&kept))?;
            }
            fs::rename(path, &kept).or_else(|_| move_contents(file, &kept))?;
            let mut all = Self::of(place);
            while all
                .parts
                .front()
                .is_some_and(|it| last.saturating_sub(it.number) >= MAX_RECORDINGS - 1)
            {
                let deleted = all.delete_oldest().unwrap_or_default();
                warn(format_args!(
                    "{} is deleted, since only {MAX_RECORDINGS} previous recordings are kept",
                    deleted.display()
                ));
            }
            io::Result::Ok((kept, all))
        };
        keep_beside(path).or_else(|error| {
            // Only the first error says anything of the user's own folder.
            fallback_path(path).and_then(|place| keep_beside(&place)).map_err(|_| error)
        })
    }

    /// How much of `cap` a new recording must leave to them: the latest parts that make up a
    /// quarter of it, and never more than three quarters.
    pub fn share_of(&self, cap: u64) -> u64 {
        let mut share = 0;
        for part in self.parts.iter().rev() {
            if share >= cap / 4 || share + part.bytes > cap / 4 * 3 {
                break;
            }
            share += part.bytes;
        }
        share
    }

    /// Deletes the oldest parts until the others take at most `room`.
    pub fn shrink_to(&mut self, room: u64) {
        while self.parts.iter().map(|part| part.bytes).sum::<u64>() > room {
            let deleted = self.delete_oldest().unwrap_or_default();
            if !std::mem::replace(&mut self.has_warned_of_cap, true) {
                warn(format_args!(
                    "previous recordings are deleted to stay within KERNSPAN_OUTPUT_MIB, first {}",
                    deleted.display()
                ));
            }
        }
    }

    fn delete_oldest(&mut self) -> Option<PathBuf> {
        let oldest = self.parts.pop_front()?.path;
        // One that the user has taken away needs no room either.
        let _ = fs::remove_file(&oldest);
        Some(oldest)
    }
}

fn numbered(path: &Path, number: u32) -> PathBuf {
    with_infix(path, &format!("{INFIX}{number}"))
}

/// For a file that cannot be renamed, as when it is mounted or its folder cannot be written. It
/// leaves no half copy.
fn move_contents(mut from: &File, to: &Path) -> io::Result<()> {
    let mode = from.metadata()?.mode();
    let mut copy = File::options().write(true).create_new(true).mode(mode).open(to)?;
    let copied = from.rewind().and_then(|()| io::copy(&mut from, &mut copy));
    copied.and_then(|_| from.set_len(0)).inspect_err(|_| drop(fs::remove_file(to)))
}

/// What stands for `path` in a private temporary folder, for when its own cannot be written.
fn fallback_path(path: &Path) -> io::Result<PathBuf> {
    let name = format!("kernspan-previous-{}-{:x}", os::user_id(), FxBuildHasher.hash_one(path));
    let folder = std::env::temp_dir().join(name);
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != os::user_id() || found.mode() & 0o077 != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(folder.join(path.file_name().unwrap_or_default()))
}
