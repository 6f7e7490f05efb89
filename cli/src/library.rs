//! Puts the `libkernspan.so` that the command carries where programs can load it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use kernspan_probe::os;
use rustix::fs::{StatVfsMountFlags, statvfs};

const BYTES: &[u8] = include_bytes!(env!("LIBRARY_FILE"));
const FILE_NAME: &str = concat!("libkernspan-", env!("LIBRARY_HASH"), ".so");

pub struct Library {
    path: PathBuf,
    _in_memory: Option<File>,
}

impl Library {
    /// Prefers a lasting file, because processes that outlive the launcher still have its path.
    pub fn place() -> io::Result<Self> {
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|cache| cache.is_absolute());
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let temporary = std::env::temp_dir().join(format!("kernspan-{}", os::user_id()));
        let folders = cache.map(|cache| cache.join("kernspan")).into_iter().chain([temporary]);
        if let Some(path) =
            folders.filter(|folder| folder.is_absolute()).find_map(|folder| unpack_in(&folder).ok())
        {
            return Ok(Self { path, _in_memory: None });
        }
        let mut file = os::memory_file(c"libkernspan", BYTES.len() as u64)?;
        file.write_all(BYTES)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
        Ok(Self { path, _in_memory: Some(file) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn unpack_in(folder: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // Whoever can write there can run code in the traced program.
    let status = fs::symlink_metadata(folder)?;
    let only_ours = status.is_dir() && status.uid() == os::user_id() && status.mode() & 0o022 == 0;
    if !only_ours || statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let path = folder.join(FILE_NAME);
    if !fs::read(&path).is_ok_and(|found| found == BYTES) {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(BYTES)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}
