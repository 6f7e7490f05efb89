//! Finds launches whose device work never came.

use rustc_hash::FxHashMap;

/// With 64 correlation ids each. Past this, the older half is counted and forgotten.
const MAX_PAGES: usize = 100_000;

#[derive(Default)]
struct Page {
    launched: u64,
    done: u64,
    /// The value of [`Launches::clock`] when it was last changed.
    used: u64,
}

impl Page {
    fn missing(&self) -> u64 {
        (self.launched & !self.done).count_ones().into()
    }
}

#[derive(Default)]
pub(super) struct Launches {
    pages: FxHashMap<(u32, u64), Page>,
    clock: u64,
    missing_before: u64,
}

impl Launches {
    #[inline]
    pub fn note_launch(&mut self, process: u32, correlation: u64) {
        self.page(process, correlation).launched |= 1 << (correlation % 64);
    }

    #[inline]
    pub fn note_work(&mut self, process: u32, correlation: u64) {
        self.page(process, correlation).done |= 1 << (correlation % 64);
    }

    #[inline]
    fn page(&mut self, process: u32, correlation: u64) -> &mut Page {
        if self.pages.len() >= MAX_PAGES {
            self.forget_older_half();
        }
        self.clock += 1;
        let page = self.pages.entry((process, correlation / 64)).or_default();
        page.used = self.clock;
        page
    }

    #[cold]
    fn forget_older_half(&mut self) {
        let mut times: Vec<u64> = self.pages.values().map(|page| page.used).collect();
        let median = *times.select_nth_unstable(MAX_PAGES / 2).1;
        let old = self.pages.extract_if(|_, page| page.used < median);
        self.missing_before += old.map(|(_, page)| page.missing()).sum::<u64>();
    }

    pub fn missing(&self) -> u64 {
        self.missing_before + self.pages.values().map(Page::missing).sum::<u64>()
    }
}
