//! The names of trace files: `NAME.EXT`, perhaps followed by `.gz` or `.zst`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::compression::Compression;

/// `path` without its `.gz` or `.zst`.
pub fn uncompressed_name(path: &Path) -> PathBuf {
    Compression::of(path).map_or_else(|| path.to_owned(), |_| path.with_extension(""))
}

/// `NAME{infix}.EXT` for `NAME.EXT`, and `NAME{infix}.EXT.gz` for `NAME.EXT.gz`.
pub fn with_infix(path: &Path, infix: &str) -> PathBuf {
    let plain = uncompressed_name(path);
    let mut name = plain.file_stem().unwrap_or_default().to_owned();
    name.push(infix);
    let extensions =
        plain.extension().into_iter().chain(path.extension().filter(|_| plain != path));
    name.extend(extensions.flat_map(|extension| [OsStr::new("."), extension]));
    path.with_file_name(name)
}

/// Where the older half of a file goes when it is rotated.
pub fn rotated_part(path: &Path) -> PathBuf {
    with_infix(path, ".rotated")
}
