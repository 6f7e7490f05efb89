//! Slices on one of Perfetto's tracks must nest. Those that do not are spread over several, which
//! the UI draws as one because they have the same name.

/// Past this many at once, a lane is given up for a new one, which keeps the search short.
const MAX_LANES: usize = 512;

pub(super) struct Lane {
    pub uuid: u64,
    /// Whether this window has described it.
    pub is_described: bool,
    /// The ends and ids of the slices around the last one of this window.
    open: Vec<(u64, u64)>,
    last_end: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub start: u64,
    pub end: u64,
    pub id: u64,
    /// The only slice that it may lie in, or zero.
    pub parent: u64,
}

impl Lane {
    pub fn new(uuid: u64) -> Self {
        Self { uuid, is_described: false, open: Vec::new(), last_end: 0 }
    }

    /// What is open at `start`. A window's slices must come by their starts, the longer first.
    fn around(&mut self, start: u64) -> Option<(u64, u64)> {
        while self.open.pop_if(|(end, _)| *end <= start).is_some() {}
        self.open.last().copied()
    }

    fn enter(&mut self, slice: Extent) {
        self.open.push((slice.end, slice.id));
        self.last_end = self.last_end.max(slice.end);
    }

    /// For a thread, on which a slice may lie in any other, and around those of earlier windows.
    pub fn nest(&mut self, slice: Extent) -> bool {
        let fits = self.around(slice.start).is_none_or(|(end, _)| slice.end <= end);
        if fits {
            self.enter(slice);
        }
        fits
    }

    pub fn end_window(&mut self) {
        self.open.clear();
        self.is_described = false;
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    pub all: Vec<Lane>,
    replaced: usize,
}

impl Lanes {
    /// The lane of the slice's parent if that has room, or else the first that is free.
    pub fn place(&mut self, slice: Extent, new_uuid: impl FnOnce() -> u64) -> &mut Lane {
        let holds = |lane: &mut Lane| {
            lane.around(slice.start).is_some_and(|(end, id)| id == slice.parent && slice.end <= end)
        };
        let index = (slice.parent != 0).then(|| self.all.iter_mut().position(holds)).flatten();
        let index = index.or_else(|| self.all.iter().position(|lane| lane.last_end <= slice.start));
        let index = index.unwrap_or_else(|| {
            self.all.push(Lane::new(new_uuid()));
            if self.all.len() <= MAX_LANES {
                return self.all.len() - 1;
            }
            self.replaced = (self.replaced + 1) % MAX_LANES;
            self.all.swap_remove(self.replaced);
            self.replaced
        });
        let lane = &mut self.all[index];
        lane.around(slice.start);
        lane.enter(slice);
        lane
    }
}
