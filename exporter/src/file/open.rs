//! Opens trace files, without changing what they hold. A lock tells that a process writes one.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use kernspan_formats::with_infix;
use kernspan_probe::warn;

/// The kernel's limit on the links in a path.
const MAX_LINKS: usize = 40;

/// Whether `path` is no regular file, or leads to one through a descriptor, as `/dev/stdout` does.
/// That file is its opener's, and may hold other output.
pub(super) fn is_stream(path: &Path) -> bool {
    let folder = |link: &Path| Some(Path::new(".").join(link).parent()?.to_owned());
    let next = |link: &PathBuf| Some(folder(link)?.join(fs::read_link(link).ok()?));
    let is_descriptor = |link: PathBuf| {
        let folder = folder(&link).and_then(|folder| folder.canonicalize().ok());
        folder.is_some_and(|folder| folder.starts_with("/proc") && folder.ends_with("fd"))
    };
    path.metadata().is_ok_and(|it| !it.is_file())
        || std::iter::successors(Some(path.to_owned()), next).take(MAX_LINKS).any(is_descriptor)
}

/// What this process writes while another has `path`.
pub(super) fn own_name(path: &Path) -> PathBuf {
    with_infix(path, &format!("-{}", std::process::id()))
}

/// Opens or makes the file, and locks it. A child process inherits the variable that names its
/// parent's file, so one that is in use is left alone, and one beside it taken.
pub(super) fn locked(path: &Path) -> io::Result<(PathBuf, File)> {
    if let Some(file) = try_locked(path)? {
        return Ok((path.to_owned(), file));
    }
    let own = own_name(path);
    warn(format_args!(
        "another process is writing {}, so this one writes {}",
        path.display(),
        own.display()
    ));
    locked(&own)
}

/// `None` if another process has it.
fn try_locked(path: &Path) -> io::Result<Option<File>> {
    let file = for_appending(path, true)?;
    // Its writer may have renamed it and let go of it since it was opened.
    let is_free =
        !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && is_at(&file.metadata()?, path);
    Ok(is_free.then_some(file))
}

/// A write after another program's truncation then leaves no hole. It can be read too if that is
/// allowed, since the path is out of reach once a server has changed its user or its root.
pub(super) fn for_appending(path: &Path, creates: bool) -> io::Result<File> {
    let open = |reads| File::options().read(reads).append(true).create(creates).open(path);
    open(true).or_else(|_| open(false))
}

pub(super) fn is_at(file: &Metadata, path: &Path) -> bool {
    path.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()))
}
