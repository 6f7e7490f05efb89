//! Puts the libraries that the command carries where programs can load them.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use kernspan_probe::os;
use rustix::fs::{StatVfsMountFlags, statvfs};

/// The file names and contents of the injected library, and of the small library that is preloaded.
const FILES: [(&str, &[u8]); 2] = [
    (concat!("libkernspan-", env!("LIBRARY_HASH"), ".so"), include_bytes!(env!("LIBRARY_FILE"))),
    (
        concat!("libkernspan-preload-", env!("PRELOAD_HASH"), ".so"),
        include_bytes!(env!("PRELOAD_FILE")),
    ),
];

const WRITABLE_BY_OTHERS: u32 = 0o022;

pub struct Library {
    paths: [PathBuf; 2],
    _in_memory: Vec<File>,
}

impl Library {
    /// Prefers lasting files, because processes that outlive the launcher still have their paths.
    pub fn place() -> io::Result<Self> {
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|cache| cache.is_absolute());
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let temporary = std::env::temp_dir().join(format!("kernspan-{}", os::user_id()));
        let mut folders = cache.map(|cache| cache.join("kernspan")).into_iter().chain([temporary]);
        if let Some(paths) = folders.find_map(|folder| unpack_in(&folder).ok()) {
            return Ok(Self { paths, _in_memory: Vec::new() });
        }
        let mut files = Vec::new();
        for (_, bytes) in FILES {
            let mut file = os::memory_file(c"libkernspan", bytes.len() as u64)?;
            file.write_all(bytes)?;
            files.push(file);
        }
        let path =
            |index: usize| format!("/proc/{}/fd/{}", std::process::id(), files[index].as_raw_fd());
        Ok(Self { paths: [0, 1].map(|index| path(index).into()), _in_memory: files })
    }

    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    pub fn preload_path(&self) -> &Path {
        &self.paths[1]
    }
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

/// Makes `wanted`, and gives its path with no links. Under `sudo`, it leaves the user's home alone.
fn own_folder(wanted: &Path) -> Option<PathBuf> {
    let parent = wanted.parent().filter(|parent| parent.is_absolute())?;
    let (existing, real) = parent.ancestors().find_map(|it| Some((it, it.canonicalize().ok()?)))?;
    let folder = real.join(wanted.strip_prefix(existing).ok()?);
    // These would split the lists in LD_PRELOAD and OPENCL_LAYERS, or be expanded there.
    if folder.to_string_lossy().contains([' ', ':', '$']) || !is_safe_way(&real) {
        return None;
    }
    DirBuilder::new().recursive(true).mode(0o755).create(&folder).ok()?;
    let allows_code = !statvfs(&folder).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    (allows_code && is_safe_way(&folder) && is_only_ours(&folder)).then_some(folder)
}

fn unpack_in(folder: &Path) -> io::Result<[PathBuf; 2]> {
    let folder = &own_folder(folder).ok_or(io::ErrorKind::PermissionDenied)?;
    for (name, bytes) in FILES {
        let path = folder.join(name);
        if !is_only_ours(&path) || !fs::read(&path).is_ok_and(|found| found == bytes) {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(bytes)?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            file.persist(&path)?;
        }
    }
    Ok(FILES.map(|(name, _)| folder.join(name)))
}
