//! Finds the spans that an input has more than once, however far apart they are.
//!
//! One hash set of all spans would take gigabytes, and a cache miss for each span. So this works
//! like a database's partitioned hash join. A [`Scan`] appends each span's fingerprint to one of 256
//! partitions, which spill to a temporary file. At the end, each partition is searched by itself.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use kernspan_model::{Resource, Span};
use rustc_hash::FxHashSet;

use super::fingerprint::{Equality, Fingerprinter, partition};

const PARTITIONS: usize = 256;
/// How many fingerprints a partition holds in memory: 16 MiB for all, or 2 million spans.
pub(super) const BLOCK_LEN: usize = 8192;

type Fingerprint = [u8; 8];

#[derive(Default)]
struct Partition {
    /// Where its full blocks are in the file. `None` is one that could not be written.
    spilled: Vec<Option<u64>>,
    block: Vec<Fingerprint>,
}

pub(super) struct Scan {
    equality: Equality,
    block_len: usize,
    partitions: Box<[Partition; PARTITIONS]>,
    /// Made when it is first needed.
    file: Option<io::Result<File>>,
    file_len: u64,
}

impl Scan {
    pub fn new(equality: Equality, block_len: usize) -> Self {
        let partitions = Box::new(std::array::from_fn(|_| Partition::default()));
        Self { equality, block_len, partitions, file: None, file_len: 0 }
    }

    pub fn add(&mut self, resource: &Resource, spans: &[Box<Span>]) {
        let fingerprinter = Fingerprinter::new(self.equality, resource);
        for span in spans {
            let index = usize::from(partition(span));
            if self.partitions[index].block.len() == self.block_len {
                self.spill(index);
            }
            self.partitions[index].block.push(fingerprinter.of(span).to_ne_bytes());
        }
    }

    #[cold]
    fn spill(&mut self, index: usize) {
        let Partition { spilled, block } = &mut self.partitions[index];
        let (file, bytes) =
            (self.file.get_or_insert_with(tempfile::tempfile), block.as_flattened());
        let write = |it| seek(it, self.file_len)?.write_all(bytes).ok();
        let is_written = file.as_ref().ok().and_then(write).is_some();
        spilled.push(is_written.then_some(self.file_len));
        self.file_len += if is_written { bytes.len() as u64 } else { 0 };
        block.clear();
    }

    pub fn finish(self) -> Duplicates {
        let mut found = Duplicates { count: 0, unchecked: 0, bitmaps: Vec::new() };
        let (file, mut seen) = (self.file.and_then(Result::ok), FxHashSet::default());
        let mut buffer = Vec::new();
        for Partition { spilled, block } in *self.partitions {
            let mut bitmap = Vec::new();
            let mut search = |number: usize, block: &[Fingerprint]| {
                for (index, fingerprint) in (number * self.block_len..).zip(block) {
                    if !seen.insert(u64::from_ne_bytes(*fingerprint)) {
                        bitmap.resize(index / 64 + 1, 0);
                        bitmap[index / 64] |= 1 << (index % 64);
                        found.count += 1;
                    }
                }
            };
            for (number, offset) in spilled.iter().enumerate() {
                buffer.resize(self.block_len, Fingerprint::default());
                let read = |(file, at)| seek(file, at)?.read_exact(buffer.as_flattened_mut()).ok();
                match file.as_ref().zip(*offset).and_then(read) {
                    Some(()) => search(number, &buffer),
                    None => found.unchecked += self.block_len as u64,
                }
            }
            search(spilled.len(), &block);
            found.bitmaps.push(bitmap);
            seen.clear();
        }
        found
    }
}

/// The spans that repeat an earlier one.
pub(super) struct Duplicates {
    pub count: u64,
    /// How many spans were not searched, because the temporary file could not be written.
    pub unchecked: u64,
    /// For each partition, a bit for each of its spans, in order, up to its last duplicate.
    bitmaps: Vec<Vec<u64>>,
}

impl Duplicates {
    /// Tells whether each span is to be kept. It must see those that the scan saw, in their order.
    pub fn filter(&self) -> impl FnMut(&Span) -> bool {
        let mut positions = [0; PARTITIONS];
        move |span| {
            let partition = usize::from(partition(span));
            let index = positions[partition];
            positions[partition] += 1;
            self.bitmaps[partition].get(index / 64).is_none_or(|bits| bits >> (index % 64) & 1 == 0)
        }
    }
}

fn seek(mut file: &File, offset: u64) -> Option<&File> {
    file.seek(SeekFrom::Start(offset)).ok().map(|_| file)
}

#[cfg(test)]
mod tests {
    use kernspan_probe::SpanContext;
    use proptest::prelude::*;

    use super::*;

    fn span(id: u64) -> Box<Span> {
        Box::new(Span { context: SpanContext::new(1, id, true), ..Span::default() })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn only_the_first_of_each_span_is_kept_also_when_partitions_spill(
            ids in proptest::collection::vec(1..2000u64, 0..3000),
            block_len in 1..8usize,
        ) {
            let spans = Vec::from_iter(ids.iter().copied().map(span));
            let mut scan = Scan::new(Equality::Identity, block_len);
            scan.add(&Resource::default(), &spans);
            let (found, mut seen) = (scan.finish(), FxHashSet::default());
            let mut is_kept = found.filter();
            for span in &spans {
                prop_assert_eq!(is_kept(span), seen.insert(span.context.span));
            }
            prop_assert_eq!((found.count, found.unchecked), ((ids.len() - seen.len()) as u64, 0));
        }
    }

    #[test]
    fn with_no_temporary_file_no_span_is_lost_and_the_unchecked_are_counted() {
        let spans = [1, 1, 1, 1].map(span);
        let mut scan = Scan::new(Equality::Identity, 2);
        scan.file = Some(Err(io::ErrorKind::StorageFull.into()));
        scan.add(&Resource::default(), &spans);
        let found = scan.finish();
        let mut is_kept = found.filter();
        assert_eq!(spans.map(|span| is_kept(&span)), [true, true, true, false]);
        assert_eq!((found.count, found.unchecked), (1, 2));
    }
}
