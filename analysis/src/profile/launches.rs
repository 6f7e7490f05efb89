//! Finds launches whose device work never came.
//!
//! A CUDA launch that is captured into a graph has no work, and CUPTI does not say which those are.
//! They are told by their place: a process's correlation ids rise in the order of its calls, whichever
//! thread makes them.

use kernspan_model::CallKind;
use rustc_hash::FxHashMap;

/// With 64 correlation ids each. Past this, the older half is counted and evicted.
const MAX_PAGES: usize = 100_000;

/// Older files call a CUDA copy or fill of no bytes a launch, and only its speed shows what it was.
/// On an H100 such calls took 0.3 to 1.9 µs, and those with bytes 2.2 µs or more.
const EMPTY_COPY_NS: u64 = 2_000;

/// A process, and a correlation id divided by 64.
type PageKey = (u32, u64);

/// Each field but the last has a bit for each id.
#[derive(Default)]
struct Page {
    launched: u64,
    /// Work, and waits for work. Neither comes from a stream that is being captured.
    done: u64,
    begins_capture: u64,
    ends_capture: u64,
    instantiates: u64,
    /// The value of [`Launches::clock`] when it was last changed.
    used: u64,
}

#[derive(Default)]
pub(crate) struct Launches {
    pages: FxHashMap<PageKey, Page>,
    clock: u64,
    missing_before: u64,
}

impl Launches {
    #[inline]
    pub fn note_call(
        &mut self,
        process: u32,
        correlation: u64,
        kind: CallKind,
        name: &str,
        ns: u64,
    ) {
        let is_cuda_copy = || name.starts_with("cuMem") || name.starts_with("cudaMem");
        let field: fn(&mut Page) -> &mut u64 = match kind {
            CallKind::Launch if name.ends_with("LaunchHostFunc") => return,
            CallKind::Launch if ns < EMPTY_COPY_NS && is_cuda_copy() => return,
            CallKind::Launch => |page| &mut page.launched,
            CallKind::Wait => |page| &mut page.done,
            CallKind::Other if name.contains("StreamBeginCapture") => |it| &mut it.begins_capture,
            CallKind::Other if name.contains("StreamEndCapture") => |it| &mut it.ends_capture,
            CallKind::Other if name.contains("GraphInstantiate") => |it| &mut it.instantiates,
            CallKind::Other | CallKind::Poll | CallKind::Load | CallKind::Profiler => return,
        };
        *field(self.page(process, correlation)) |= 1 << (correlation % 64);
    }

    #[inline]
    pub fn note_work(&mut self, process: u32, correlation: u64) {
        self.page(process, correlation).done |= 1 << (correlation % 64);
    }

    #[inline]
    fn page(&mut self, process: u32, correlation: u64) -> &mut Page {
        if self.pages.len() >= MAX_PAGES {
            self.evict_older_half();
        }
        self.clock += 1;
        let page = self.pages.entry((process, correlation / 64)).or_default();
        page.used = self.clock;
        page
    }

    #[cold]
    fn evict_older_half(&mut self) {
        let mut times: Vec<u64> = self.pages.values().map(|page| page.used).collect();
        let median = *times.select_nth_unstable(MAX_PAGES / 2).1;
        self.missing_before += missing(self.pages.iter().filter(|(_, page)| page.used < median));
        self.pages.retain(|_, page| page.used >= median);
    }

    pub fn missing(&self) -> u64 {
        self.missing_before + missing(self.pages.iter())
    }
}

fn missing<'a>(pages: impl Iterator<Item = (&'a PageKey, &'a Page)>) -> u64 {
    let mut pages: Vec<_> = pages.collect();
    pages.sort_unstable_by_key(|(key, _)| **key);
    let of_process = |pages: &[(&PageKey, &Page)]| {
        let mut sweep = Sweep::default();
        pages.iter().for_each(|(_, page)| sweep.cross(page));
        sweep.finish()
    };
    pages.chunk_by(|(a, _), (b, _)| a.0 == b.0).map(of_process).sum()
}

/// Goes through one process's calls in order, and counts launches with no work outside of captures.
///
/// A trace may lack one end of a capture, or have only the graph's instantiation. The capture is then
/// taken to be the run of launches next to the known end, up to the nearest work or wait.
#[derive(Default)]
struct Sweep {
    /// Those before the current run.
    missing: u64,
    run: u64,
    /// Whether the current run follows the beginning of a capture.
    is_captured: bool,
    /// What `missing` was at the beginning of each capture that has not ended.
    open: Vec<u64>,
}

impl Sweep {
    fn cross(&mut self, page: &Page) {
        let edges = page.begins_capture | page.ends_capture | page.instantiates;
        let without_work = page.launched & !page.done;
        let mut rest = edges | without_work | page.done;
        if edges | without_work == 0 {
            return self.end_run();
        }
        while rest != 0 {
            let bit = 1 << rest.trailing_zeros();
            rest ^= bit;
            if without_work & bit != 0 {
                self.run += 1;
            } else if page.begins_capture & bit != 0 {
                self.end_run();
                self.open.push(self.missing);
                self.is_captured = true;
            } else if edges & bit != 0 {
                (self.run, self.is_captured) = (0, false);
                if page.ends_capture & bit != 0 {
                    self.missing = self.open.pop().unwrap_or(self.missing);
                }
            } else {
                self.end_run();
            }
        }
    }

    fn end_run(&mut self) {
        self.missing += if self.is_captured { 0 } else { self.run };
        (self.run, self.is_captured) = (0, false);
    }

    fn finish(mut self) -> u64 {
        self.end_run();
        self.missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A character for each call: `k` is a launch with work and `?` one without, `h` a host function,
    /// `c` and `e` a slow and a quick copy with no work, `w` a wait, `m` an allocation,
    /// `[` and `]` a capture, and `i` an instantiation.
    fn note(launches: &mut Launches, process: u32, calls: &str, spacing: usize) {
        for (index, call) in calls.bytes().enumerate().rev() {
            let id = (index * spacing) as u64;
            let (kind, name) = match call {
                b'k' | b'?' => (CallKind::Launch, "cuLaunchKernel"),
                b'c' | b'e' => (CallKind::Launch, "cuMemcpyHtoDAsync"),
                b'h' => (CallKind::Launch, "cudaLaunchHostFunc"),
                b'w' => (CallKind::Wait, "cudaDeviceSynchronize"),
                b'[' => (CallKind::Other, "cuStreamBeginCaptureToGraph"),
                b']' => (CallKind::Other, "cudaStreamEndCapture"),
                b'i' => (CallKind::Other, "cudaGraphInstantiateWithFlags"),
                _ => (CallKind::Other, "cudaMalloc"),
            };
            launches.note_call(process, id, kind, name, if call == b'c' { 4_000 } else { 500 });
            if call == b'k' {
                launches.note_work(process, id);
            }
        }
    }

    #[test]
    fn only_launches_outside_of_captures_are_missing() {
        for (calls, expected) in [
            ("khek", 0),
            ("kck", 1),
            ("k??k?", 3),
            ("[?m?]ik", 0),
            ("?[?]?", 2),
            ("[?kw?k?]", 0),
            ("[?k[?k?]k?k]k?", 1),
            ("k?m?ik?", 1),
            ("?w??i", 1),
            ("?k??]", 1),
            ("[??k?k[?]", 1),
        ] {
            for spacing in [1, 23, 200] {
                let mut launches = Launches::default();
                note(&mut launches, 0, calls, spacing);
                assert_eq!(launches.missing(), expected, "{calls}");
            }
        }
    }

    #[test]
    fn a_capture_excuses_nothing_in_another_process() {
        let mut launches = Launches::default();
        for (process, calls) in (0..).zip(["m?", "]m[", "m?"]) {
            note(&mut launches, process, calls, 1);
        }
        assert_eq!(launches.missing(), 2);
    }

    #[test]
    fn the_count_outlasts_the_pages() {
        let mut launches = Launches::default();
        note(&mut launches, 0, &"k?k[?]".repeat(MAX_PAGES), 32);
        assert!(launches.pages.len() <= MAX_PAGES);
        assert_eq!(launches.missing(), MAX_PAGES as u64);
    }
}
