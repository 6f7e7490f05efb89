//! Unpacks the libraries and the helper program that are embedded in the command, to a place from
//! which they can be loaded.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use kernspan_probe::os;
use rustix::fs::{StatVfsMountFlags, statvfs};

/// The file names and contents of the injected library, the preloaded one, and the signal witness.
const FILES: [(&str, &[u8]); 3] = [
    (concat!("libkernspan-", env!("LIBRARY_HASH"), ".so"), include_bytes!(env!("LIBRARY_FILE"))),
    (
        concat!("libkernspan-preload-", env!("PRELOAD_HASH"), ".so"),
        include_bytes!(env!("PRELOAD_FILE")),
    ),
    (concat!("signal-witness-", env!("WITNESS_HASH")), include_bytes!(env!("WITNESS_FILE"))),
];

const WRITABLE_BY_OTHERS: u32 = 0o022;
const USABLE_BY_ALL: u32 = 0o755;

type Paths = [PathBuf; FILES.len()];

pub struct Library {
    paths: Paths,
    /// The files in memory, or else the folder, whose lock keeps systemd's cleaner out of it.
    _open: Vec<File>,
}

impl Library {
    /// Prefers lasting files, because processes that outlive the launcher still have their paths.
    pub fn place() -> io::Result<Self> {
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|cache| cache.is_absolute());
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let temporary = std::env::temp_dir().join(format!("kernspan-{}", os::user_id()));
        let folders = cache.map(|cache| cache.join("kernspan")).into_iter().chain([temporary]);
        let folders = folders.filter_map(|folder| own_folder(&folder));
        // Root's programs may become any user, for whom a library in root's home would not load.
        let mut closed = Vec::new();
        for folder in folders {
            if os::user_id() == 0 && !is_open_to_all(&folder) {
                closed.push(folder);
            } else if let Ok(library) = Self::unpack_in(&folder) {
                return Ok(library);
            }
        }
        closed.iter().find_map(|it| Self::unpack_in(it).ok()).map_or_else(Self::in_memory, Ok)
    }

    fn unpack_in(folder: &Path) -> io::Result<Self> {
        for (name, bytes) in FILES {
            let path = folder.join(name);
            let is_usable = path.metadata().is_ok_and(|it| it.mode() & 0o7777 == USABLE_BY_ALL);
            if !is_usable || !is_only_ours(&path) || !fs::read(&path).is_ok_and(|it| it == bytes) {
                let mut file = tempfile::NamedTempFile::new_in(folder)?;
                file.write_all(bytes)?;
                file.as_file().set_permissions(Permissions::from_mode(USABLE_BY_ALL))?;
                // Closed first, since a program that is open for writing cannot be run.
                file.into_temp_path().persist(&path)?;
            }
        }
        let locked = File::open(folder).ok().filter(|folder| folder.try_lock_shared().is_ok());
        Ok(Self { paths: FILES.map(|(name, _)| folder.join(name)), _open: Vec::from_iter(locked) })
    }

    fn in_memory() -> io::Result<Self> {
        let mut files = Vec::new();
        for (_, bytes) in FILES {
            let mut file = os::memory_file(c"libkernspan", bytes.len() as u64)?;
            file.write_all(bytes)?;
            files.push(file);
        }
        let path =
            |index: usize| format!("/proc/{}/fd/{}", std::process::id(), files[index].as_raw_fd());
        Ok(Self { paths: std::array::from_fn(|index| path(index).into()), _open: files })
    }

    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    pub fn preload_path(&self) -> &Path {
        &self.paths[1]
    }

    pub fn witness_path(&self) -> &Path {
        &self.paths[2]
    }
}

fn is_open_to_all(folder: &Path) -> bool {
    folder.ancestors().all(|step| step.metadata().is_ok_and(|status| status.mode() & 0o001 != 0))
}

/// Whoever can replace a folder on the way to the library can run code in the traced program.
fn is_safe_way(folder: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    folder.ancestors().all(|step| {
        fs::symlink_metadata(step).is_ok_and(|status| {
            [0, os::user_id()].contains(&status.uid())
                && (status.mode() & WRITABLE_BY_OTHERS == 0 || status.mode() & STICKY != 0)
        })
    })
}

fn is_only_ours(path: &Path) -> bool {
    let status = fs::symlink_metadata(path);
    // A link's own mode lets everyone write, so none passes.
    status.is_ok_and(|it| it.uid() == os::user_id() && it.mode() & WRITABLE_BY_OTHERS == 0)
}

/// Makes `wanted`, and returns its path with no links. Under `sudo`, it leaves the user's home alone.
fn own_folder(wanted: &Path) -> Option<PathBuf> {
    let parent = wanted.parent().filter(|parent| parent.is_absolute())?;
    let (existing, real) = parent.ancestors().find_map(|it| Some((it, it.canonicalize().ok()?)))?;
    let folder = real.join(wanted.strip_prefix(existing).ok()?);
    // These would split the lists in LD_PRELOAD and OPENCL_LAYERS, or be expanded there.
    if folder.to_string_lossy().contains([' ', ':', '$']) || !is_safe_way(&real) {
        return None;
    }
    DirBuilder::new().recursive(true).mode(USABLE_BY_ALL).create(&folder).ok()?;
    let allows_code = !statvfs(&folder).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    if !(allows_code && is_safe_way(&folder) && is_only_ours(&folder)) {
        return None;
    }
    // The umask may have kept other users out.
    let _ = fs::set_permissions(&folder, Permissions::from_mode(USABLE_BY_ALL));
    Some(folder)
}
