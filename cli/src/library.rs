//! Puts the libraries that the command carries where programs can load them.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use kernspan_probe::os;
use rustix::fs::{StatVfsMountFlags, statvfs};

/// The file names and contents of `libkernspan.so`, and of the small library that is preloaded.
const FILES: [(&str, &[u8]); 2] = [
    (concat!("libkernspan-", env!("LIBRARY_HASH"), ".so"), include_bytes!(env!("LIBRARY_FILE"))),
    (
        concat!("libkernspan-preload-", env!("PRELOAD_HASH"), ".so"),
        include_bytes!(env!("PRELOAD_FILE")),
    ),
];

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
        let folders = cache.map(|cache| cache.join("kernspan")).into_iter().chain([temporary]);
        // These would split the lists in LD_PRELOAD and OPENCL_LAYERS, or be expanded there.
        let can_be_listed = |folder: &PathBuf| {
            folder.is_absolute() && !folder.to_string_lossy().contains([' ', ':', '$'])
        };
        if let Some(paths) =
            folders.filter(can_be_listed).find_map(|folder| unpack_in(&folder).ok())
        {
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

fn unpack_in(folder: &Path) -> io::Result<[PathBuf; 2]> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // Whoever can write there can run code in the traced program.
    let status = fs::symlink_metadata(folder)?;
    let only_ours = status.is_dir() && status.uid() == os::user_id() && status.mode() & 0o022 == 0;
    if !only_ours || statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    for (name, bytes) in FILES {
        let path = folder.join(name);
        if !fs::read(&path).is_ok_and(|found| found == bytes) {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(bytes)?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            file.persist(&path)?;
        }
    }
    Ok(FILES.map(|(name, _)| folder.join(name)))
}
