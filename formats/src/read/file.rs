//! One recording: a trace file, and the part that was rotated out of it.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use kernspan_model::{Counts, Resource, Span};

use super::batch::Batch;
use super::decode;
use super::error::{EMPTY_ANSWER, ReadError, Stop};
use super::source::Source;
use crate::file_name::{rotated_part, uncompressed_name};

/// What a file held.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// `exported` is the number of spans read. The losses are those that its writer noted in it.
    pub counts: Counts,
    /// Whether it ends in the middle of a message.
    pub is_cut_short: bool,
    /// If it is a backend's answer which says that spans are missing: the reason that it gives.
    pub partial: Option<String>,
    /// Whether it is the answer to a search that found nothing.
    pub is_empty_answer: bool,
}

/// A trace file, with the part that was rotated out of it if that lies beside it.
pub struct TraceFile {
    pub(super) rotated: Option<Source>,
    pub(super) main: Source,
    /// If so, an answer with no spans is no error.
    pub(super) is_one_of_several: bool,
}

impl TraceFile {
    /// Opens it. Its contents give its format.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let open =
            |path: &Path| Source::open(path.to_owned()).map_err(|why| ReadError::new(path, why));
        if uncompressed_name(path).extension().is_some_and(|it| it.eq_ignore_ascii_case("pftrace"))
        {
            return Err(ReadError::new(path, "it is a Perfetto trace, and only OTLP is read"));
        }
        let main = open(path)?;
        // It is the file behind a link that is rotated.
        let target = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
        let earlier = rotated_part(target.as_deref().unwrap_or(path));
        let rotated = earlier.is_file().then(|| open(&earlier)).transpose()?;
        Ok(Self { rotated, main, is_one_of_several: false })
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.rotated.iter().chain([&self.main])
    }

    pub(super) fn sources_mut(&mut self) -> impl Iterator<Item = &mut Source> {
        self.rotated.iter_mut().chain([&mut self.main])
    }

    /// Gives `export` all spans in the file's order, a few hundred of one resource at a time, with
    /// how many bytes have been read. Equal resources share one `Arc`. Each call gives the same.
    ///
    /// A file that is cut short gives its whole spans, and the caller is to warn of it. So does an
    /// invalid one, up to the place of the error.
    pub fn read(
        &mut self,
        mut export: impl FnMut(&Arc<Resource>, &mut [Box<Span>], u64),
    ) -> Result<Contents, ReadError> {
        let position = Cell::new(0);
        let mut export = |resource: &_, spans: &mut [_]| export(resource, spans, position.get());
        let (mut batch, mut contents) = (Batch::new(&mut export), Contents::default());
        let may_be_empty = self.is_one_of_several;
        for source in self.sources_mut() {
            let outcome = source.read(&position, |bytes| decode::read_file(bytes, &mut batch));
            batch.flush();
            match outcome.map_err(|why| ReadError::new(&source.path, why))? {
                Ok(()) => continue,
                Err(Stop::Invalid(why)) => return Err(ReadError::new(&source.path, why)),
                Err(Stop::EmptyAnswer) if may_be_empty => {
                    contents.is_empty_answer = true;
                    continue;
                }
                Err(Stop::EmptyAnswer) => {
                    return Err(ReadError::new(&source.path, format_args!("it is {EMPTY_ANSWER}")));
                }
                Err(Stop::CutShort) => contents.is_cut_short = true,
                Err(Stop::Partial(why)) => contents.partial = Some(why),
            }
            batch.counts.add_damage(1);
        }
        batch.notes.finish(&mut batch.counts);
        Ok(Contents { counts: batch.counts, ..contents })
    }
}
