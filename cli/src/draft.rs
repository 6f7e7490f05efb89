//! Replaces a file only once its successor is whole.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use kernspan_formats::read::Input;
use tempfile::NamedTempFile;

use crate::Failure;

/// Has `write` make `output` of `input`.
pub fn replace<T>(
    output: &Path,
    input: &mut Input,
    write: impl FnOnce(&mut Input, &File) -> Result<T, Failure>,
) -> Result<T, Failure> {
    if input.contains(output) {
        return Err(cannot_write(output, "it is the file that is being read"));
    }
    let draft = Draft::of(output).map_err(|error| cannot_write(output, error))?;
    let written = write(input, draft.file())?;
    draft.finish().map_err(|error| cannot_write(output, error))?;
    Ok(written)
}

pub fn cannot_write(output: &Path, why: impl Display) -> Failure {
    format!("cannot write {}: {why}", output.display()).into()
}

pub struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    /// Through a link, it is the file behind it that is replaced.
    pub fn of(path: &Path) -> io::Result<Self> {
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if target.exists() && !target.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(
            target
                .metadata()
                .map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |it| it.permissions()),
        );
        let file = builder
            .prefix(".kernspan-")
            .tempfile_in(target.parent().unwrap_or(Path::new(".")))
            // The draft's own name would only confuse.
            .map_err(|error| error.kind())?;
        Ok(Self { file, target })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.persist(self.target).map(drop).map_err(|error| error.error)
    }
}
