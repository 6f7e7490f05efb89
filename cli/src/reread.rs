//! A trace file that is read more than once.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use kernspan_analysis::Visitor;
use kernspan_formats::read::TraceFile;

use crate::terminal;

pub struct Reread {
    path: PathBuf,
    file: TraceFile,
    /// How many spans its writer noted as lost, once it has been read.
    pub lost: Option<u64>,
}

impl Reread {
    /// What comes through a pipe is copied to a file that has no name.
    pub fn open(path: &Path) -> Result<Self, String> {
        let cannot = |error: io::Error| format!("cannot read {}: {error}", path.display());
        let file = match path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
            false => TraceFile::open(path).map_err(|error| error.to_string())?,
            true => {
                let mut copy = tempfile::tempfile().map_err(cannot)?;
                io::copy(&mut File::open(path).map_err(cannot)?, &mut copy).map_err(cannot)?;
                TraceFile::of_copy(path, copy)
            }
        };
        Ok(Self { path: path.to_owned(), file, lost: None })
    }

    pub fn read(&mut self, visit: &mut Visitor<'_>) -> Result<(), String> {
        let file = self.file.rewound().map_err(|error| error.to_string())?;
        let progress = terminal::progress(file.size());
        let contents = file.read(|resource, spans, position| {
            visit(resource, spans);
            progress.set_position(position);
        });
        drop(progress);
        let contents = contents.map_err(|error| error.to_string())?;
        if self
            .lost
            .replace(contents.counts.dropped().saturating_add(contents.counts.removed()))
            .is_none()
        {
            contents.warn_if_cut_short(&self.path);
        }
        Ok(())
    }

    /// A note on what the file lacks, if it lacks anything.
    pub fn loss(&self) -> Option<String> {
        let lost = self.lost.filter(|lost| *lost > 0)?;
        Some(format!("Incomplete: {lost} spans were lost from {}.", self.path.display()))
    }
}
