//! What a command reads: several trace files as one stream of spans, as often as it needs.
//!
//! Duplicates, split traces, impossible times and the ranks of other hosts show only once all spans
//! have been seen. Most inputs have none, so the first pass looks for them while the command already does its work. If
//! it finds any, that work is thrown away and begun again, on corrected spans: see [`Input::run`].

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernspan_model::{Counts, PossibleTimes, Resource, Span, TimeSurvey, TraceId, hex};
use kernspan_probe::warn;
use rustc_hash::FxHashSet;

use super::duplicates::{BLOCK_LEN, Duplicates, Scan};
use super::error::{EMPTY_ANSWER, ReadError};
use super::file::{Contents, TraceFile};
use super::fingerprint::Equality;
use super::join::{self, Joiner, SplitTraces};
use super::ranks::{self, Ranks};
use super::source::Source;
use super::step_links::Steps;

/// Any more are opened only while they are read, since a process may have few descriptors.
const MAX_OPEN_FILES: usize = 64;

/// What the spans are read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Each span counts once, split traces are joined, impossible times are marked, and ranks are matched.
    Analysis,
    /// The spans stay as they are. One is dropped only if an earlier one is equal in every field.
    Copy,
}

/// Begins to show a pass over so many bytes, or zero if that is unknown. What it gives hears how
/// many have been read, and is dropped when the pass ends.
pub type Progress = fn(u64) -> Box<dyn FnMut(u64)>;

type Visit<'a> = &'a mut dyn FnMut(&Arc<Resource>, &[Box<Span>]);

/// Some trace files.
pub struct Input {
    files: Vec<TraceFile>,
    purpose: Purpose,
    progress: Progress,
    /// `None` until the first pass has ended.
    corrections: Option<Corrections>,
    /// `None` until a scan has ended whose result holds.
    duplicates: Option<Duplicates>,
    /// That of the next scan.
    equality: Equality,
    /// Whether the last pass lacked corrections that are now known.
    is_stale: bool,
    /// What the last good pass met.
    tally: Option<Tally>,
}

#[derive(Default)]
struct Corrections {
    split: SplitTraces,
    steps: Steps,
    ranks: Ranks,
    /// `None` if no span is outside them.
    times: Option<PossibleTimes>,
}

#[derive(Default)]
struct Tally {
    /// Of each file.
    contents: Vec<Contents>,
    spans: u64,
    impossible_times: u64,
    parts: FxHashSet<TraceId>,
    substitutes: usize,
}

impl Input {
    /// A file is read once, also if it is named twice or is the rotated part of another.
    pub fn open(
        paths: &[PathBuf],
        purpose: Purpose,
        progress: Progress,
    ) -> Result<Self, ReadError> {
        let (mut files, mut named) = (Vec::new(), FxHashSet::default());
        for path in paths {
            let mut file =
                TraceFile { is_one_of_several: paths.len() > 1, ..TraceFile::open(path)? };
            if files.len() >= MAX_OPEN_FILES {
                file.sources_mut().for_each(|source| source.close());
            }
            files.extend(named.insert(file.main.id).then_some(file));
        }
        let mut rotated = FxHashSet::default();
        for file in &files {
            let Some(part) = file.rotated.as_ref().filter(|it| it.id != file.main.id) else {
                continue;
            };
            if rotated.insert(part.id) && !named.contains(&part.id) {
                let (part, name) = (part.path.display(), file.main.path.display());
                warn(format_args!("reading {part} first, which was rotated out of {name}"));
            }
        }
        files.retain(|file| file.rotated.is_some() || !rotated.contains(&file.main.id));
        Ok(Self::new(files, purpose, progress))
    }

    /// A file that is open already, and that messages call `name`.
    pub fn of_file(
        file: File,
        name: &str,
        purpose: Purpose,
        progress: Progress,
    ) -> Result<Self, ReadError> {
        let main =
            Source::new(file, name.into()).map_err(|it| ReadError::new(name.as_ref(), it))?;
        let file = TraceFile { rotated: None, main, is_one_of_several: false };
        Ok(Self::new(vec![file], purpose, progress))
    }

    fn new(files: Vec<TraceFile>, purpose: Purpose, progress: Progress) -> Self {
        Self {
            files,
            purpose,
            progress,
            corrections: (purpose == Purpose::Copy).then(Corrections::default),
            duplicates: None,
            equality: Equality::Identity,
            is_stale: false,
            tally: None,
        }
    }

    /// The name of its first file that is not a rotated part.
    pub fn first_path(&self) -> Option<&Path> {
        self.files.first().map(|file| &*file.main.path)
    }

    /// Whether `path` leads to one of its files.
    pub fn contains(&self, path: &Path) -> bool {
        let mut sources = self.files.iter().flat_map(TraceFile::sources);
        path.canonicalize()
            .is_ok_and(|path| sources.any(|it| it.path.canonicalize().is_ok_and(|it| it == path)))
    }

    /// Runs `work`, which calls [`read`](Self::read) and gives up if that fails. It is run again if
    /// its spans turn out to need corrections, so it must leave nothing behind when it gives up.
    pub fn run<T, E>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T, E>) -> Result<T, E> {
        loop {
            let outcome = work(self);
            if !std::mem::take(&mut self.is_stale) {
                return outcome;
            }
        }
    }

    /// Finds all corrections now, for work that cannot be run again. If a file has a fault,
    /// [`read`](Self::read) will give the spans before it, and then the error.
    pub fn prepare(&mut self) {
        while self.duplicates.is_none() {
            let _ = self.pass(&mut |_, _| {});
        }
        self.is_stale = false;
    }

    /// Gives `visit` all spans, a few hundred of one resource at a time. Each call that succeeds
    /// gives the same. It is for use inside [`run`](Self::run), or after [`prepare`](Self::prepare).
    ///
    /// In the counts, `exported` is the spans given, and the losses are those noted in the files.
    pub fn read(&mut self, visit: Visit<'_>) -> Result<Counts, ReadError> {
        let tally = self.pass(visit).inspect_err(|_| self.is_stale = false)?;
        if self.is_stale {
            return Err(ReadError("the spans need corrections, and must be read again".into()));
        }
        if self.tally.is_none() {
            self.warnings(&tally).into_iter().for_each(warn);
        }
        let mut counts = Counts::default();
        self.losses(&tally).for_each(|(_, losses)| counts += losses);
        counts.exported = tally.spans;
        self.tally = Some(tally);
        Ok(counts)
    }

    /// Applies the corrections that are known, and looks for those that are not.
    fn pass(&mut self, visit: Visit<'_>) -> Result<Tally, ReadError> {
        let sizes = self.files.iter().flat_map(TraceFile::sources).map(|source| source.size);
        let mut progress = (self.progress)(sizes.sum());
        let mut survey = self.corrections.is_none().then(Survey::default);
        let mut scan = self.duplicates.is_none().then(|| Scan::new(self.equality, BLOCK_LEN));
        let mut is_new = self.duplicates.as_ref().filter(|it| it.count > 0).map(Duplicates::filter);
        let none = Corrections::default();
        let Corrections { split, steps, ranks, times } = self.corrections.as_ref().unwrap_or(&none);
        let (mut joiner, mut tally) = (Joiner::new(split), Tally::default());

        let mut deliver = |resource: &Arc<Resource>, spans: &mut [Box<Span>]| {
            for span in &mut *spans {
                times.inspect(|times| times.mark(span));
                tally.impossible_times += u64::from(!span.has_possible_times());
            }
            if !ranks.is_empty() {
                ranks.correct(resource, spans, &split.origins);
            }
            tally.spans += spans.len() as u64;
            if !spans.is_empty() {
                visit(resource, spans);
            }
        };
        let mut bytes_before = 0;
        let outcome = self.files.iter_mut().try_for_each(|file| {
            let contents = file.read(|resource, mut spans, position| {
                survey.iter_mut().for_each(|survey| survey.add(resource, spans));
                if !split.origins.is_empty() {
                    spans = retain(spans, |span| joiner.join(span));
                }
                scan.iter_mut().for_each(|scan| scan.add(resource, spans));
                if let Some(is_new) = &mut is_new {
                    spans = retain(spans, |span| is_new(span));
                }
                if !steps.is_empty() {
                    spans.iter_mut().for_each(|span| steps.restore_reasons(span));
                }
                deliver(resource, spans);
                progress(bytes_before + position);
            })?;
            bytes_before += file.sources().map(|source| source.size).sum::<u64>();
            tally.contents.push(contents);
            Ok(())
        });
        for (resource, span) in joiner.substitutes() {
            tally.substitutes += 1;
            deliver(&resource, &mut [Box::new(span)]);
        }
        tally.parts = joiner.parts;
        drop(is_new);
        self.learn(survey, scan);
        outcome.map(|()| tally)
    }

    fn learn(&mut self, survey: Option<Survey>, scan: Option<Scan>) {
        if let Some(Survey { split, steps, ranks, times }) = survey {
            let found = Corrections {
                split: split.finish(),
                steps,
                ranks: ranks.finish(),
                times: times.finish(),
            };
            let has_parts = !found.split.origins.is_empty();
            self.is_stale |= has_parts
                || !found.steps.is_empty()
                || found.times.is_some()
                || !found.ranks.is_empty();
            self.corrections = Some(found);
            // Joining changes ids, so duplicates are looked for after it.
            if has_parts {
                return;
            }
        }
        let Some(found) = scan.map(Scan::finish) else { return };
        self.is_stale |= found.count > 0;
        // Comparing every field is slow, and needless unless some spans are alike.
        if found.count > 0 && (self.purpose, self.equality) == (Purpose::Copy, Equality::Identity) {
            self.equality = Equality::Content;
        } else {
            self.duplicates = Some(found);
        }
    }

    /// What each file says was lost. A file that only repeats another repeats its losses too.
    fn losses<'a>(&'a self, tally: &'a Tally) -> impl Iterator<Item = (&'a Path, Counts)> {
        let duplicates = self.duplicates.as_ref().map_or(0, |it| it.count);
        let all = tally.contents.iter().map(|it| it.counts).enumerate();
        let all = all.filter(move |(index, counts)| {
            let is_repeat = || tally.contents[..*index].iter().any(|it| it.counts == *counts);
            !(counts.is_clean() || (1..=duplicates).contains(&counts.exported) && is_repeat())
        });
        all.map(|(index, counts)| (&*self.files[index].main.path, counts))
    }

    fn warnings(&self, tally: &Tally) -> Vec<String> {
        let mut all = Vec::new();
        for (file, contents) in self.files.iter().zip(&tally.contents) {
            let name = file.main.path.display();
            if contents.is_cut_short {
                all.push(format!("{name} is cut short; the spans that are whole were read"));
            }
            all.extend(contents.is_empty_answer.then(|| format!("{name} is {EMPTY_ANSWER}")));
            all.extend(contents.partial.iter().map(|why| format!("{name} is incomplete: {why}")));
        }
        let origins = FxHashSet::from_iter(tally.parts.iter().map(|part| self.origin(*part)));
        let (duplicates, unchecked) =
            self.duplicates.as_ref().map_or((0, 0), |it| (it.count, it.unchecked));
        if !origins.is_empty() {
            let (traces, parts) = (origins.len(), tally.parts.len());
            all.push(format!("split traces joined: {traces}, from {parts} parts"));
        }
        let counted = [
            ("spans of missing parts, known only from their copies", tally.substitutes as u64),
            ("duplicate spans dropped", duplicates),
            ("spans not checked for duplicates, because TMPDIR cannot be written", unchecked),
        ];
        let counted = counted.into_iter().filter(|(_, count)| *count > 0);
        all.extend(counted.map(|(what, count)| format!("{what}: {count}")));
        all
    }

    /// Sentences on the spans that the files lack or that cannot be used, once it has been read.
    pub fn notes(&self) -> Vec<String> {
        let Some(tally) = &self.tally else { return Vec::new() };
        let lost = self.losses(tally).filter_map(|(path, counts)| {
            let lost = counts.dropped().saturating_add(counts.removed());
            (lost > 0)
                .then(|| format!("Incomplete: {lost} spans were lost from {}.", path.display()))
        });
        let place = match &self.files[..] {
            [file] => format!(" of {}", file.main.path.display()),
            _ => String::new(),
        };
        let count = tally.impossible_times;
        let note = format!("Incomplete: spans{place} left out for impossible times: {count}.");
        lost.chain((count > 0).then_some(note)).collect()
    }

    /// Sentences on ranks that several engines traced, and on their clocks, once it has been read.
    pub fn notes_on_ranks(&self) -> Vec<String> {
        self.corrections.as_ref().map(|it| it.ranks.notes.clone()).unwrap_or_default()
    }

    fn origin(&self, part: TraceId) -> TraceId {
        self.corrections.as_ref().and_then(|it| it.split.origins.get(&part)).map_or(part, |it| *it)
    }

    /// If these hex digits begin the id of a part of exactly one split trace: that trace's id. A
    /// few digits could as well begin another trace's id, so it takes at least 8.
    pub fn origin_of_part(&self, digits: &str) -> Option<String> {
        let origins = &self.corrections.as_ref().filter(|_| digits.len() >= 8)?.split.origins;
        // Jaeger and Tempo show ids without their leading zeros.
        let whole = format!("{digits:0>32}");
        let matches = |part: &TraceId| hex(*part).starts_with(digits) || hex(*part) == whole;
        let mut found = origins.iter().filter(|(part, _)| matches(part)).map(|(_, it)| *it);
        found.next().filter(|first| found.all(|it| it == *first)).map(hex)
    }
}

/// What the first pass of an analysis gathers.
#[derive(Default)]
struct Survey {
    split: join::Survey,
    steps: Steps,
    ranks: ranks::Survey,
    times: TimeSurvey,
}

impl Survey {
    fn add(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        for span in spans {
            self.split.add(resource, span);
            self.steps.add(span);
            self.ranks.add(resource, span);
            self.times.add(span);
        }
    }
}

/// Moves the spans that `keep` accepts to the front, in their order, and gives those.
fn retain(spans: &mut [Box<Span>], mut keep: impl FnMut(&mut Span) -> bool) -> &mut [Box<Span>] {
    let mut kept = 0;
    for index in 0..spans.len() {
        if keep(&mut spans[index]) {
            spans.swap(kept, index);
            kept += 1;
        }
    }
    &mut spans[..kept]
}
