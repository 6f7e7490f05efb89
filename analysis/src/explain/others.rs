//! When a device was doing work that is not the request's.

use kernspan_model::intervals::{Interval, length};
use kernspan_model::{Text, TraceId};
use rustc_hash::FxHashMap;

use super::node::{ANY_DEVICE, Node, Part, Work};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    Stream(u64),
    /// A device's copies, or its kernels: the two do not slow each other much.
    Engine(u64, bool),
    Device(u64),
    Process(u32),
    Everywhere,
    /// Only what `--keep slow` noted.
    Noted,
}

impl Lane {
    fn has(self, node: &Node, work: &Work) -> bool {
        // Such work was found to be in the way while its lane was still known.
        work.device == ANY_DEVICE
            || match self {
                Self::Stream(stream) => work.stream == stream,
                Self::Engine(device, is_copy) => work.device == device && work.is_copy == is_copy,
                Self::Device(device) => work.device == device,
                Self::Process(process) => node.process == process,
                Self::Everywhere => true,
                Self::Noted => false,
            }
    }
}

/// The outermost marker of a trace.
#[derive(Clone)]
pub(super) struct Owner {
    pub name: Text,
    pub process: u32,
    pub duration: u64,
}

pub(super) type Owners = FxHashMap<TraceId, Owner>;

/// Takes any span of a trace. Its longest marker is taken to be the outermost.
pub(super) fn note_owner(owners: &mut Owners, node: &Node) {
    let is_longer = |known: &Owner| node.duration() >= known.duration;
    if matches!(node.part, Part::Marker(_) | Part::Unmarked)
        && owners.get(&node.trace).is_none_or(is_longer)
    {
        let (name, process) = (node.name.clone(), node.process);
        let duration = if node.parent == 0 { u64::MAX } else { node.duration() };
        owners.insert(node.trace, Owner { name, process, duration });
    }
}

/// Part of the time of another's work.
pub(super) type Piece<'a> = (Interval, &'a Node);

pub(super) struct Others<'a> {
    /// By their starts.
    all: Vec<&'a Node>,
    /// Indices into `all`, since there may be as many streams as operations. Noted work is in none.
    by_stream: FxHashMap<Option<u64>, Vec<usize>>,
    /// In order and apart. Where work overlaps, the time is that of the one that began first.
    lanes: FxHashMap<Lane, Vec<Piece<'a>>>,
}

impl<'a> Others<'a> {
    pub fn new(mut all: Vec<&'a Node>) -> Self {
        all.sort_by_key(|node| (node.start, !node.end));
        let mut by_stream = FxHashMap::<_, Vec<_>>::default();
        for (index, work) in all.iter().enumerate().filter_map(|(at, it)| Some((at, it.work()?))) {
            let stream = (work.device != ANY_DEVICE).then_some(work.stream);
            by_stream.entry(stream).or_default().push(index);
        }
        Self { all, by_stream, lanes: FxHashMap::default() }
    }

    /// What ran in `lane` during `time`.
    pub fn during(&mut self, lane: Lane, time: Interval) -> Vec<Piece<'a>> {
        if self.all.is_empty() || time.1 <= time.0 {
            return Vec::new();
        }
        let pieces = self.lanes.entry(lane).or_insert_with(|| {
            let (mut pieces, mut until) = (Vec::new(), 0);
            let mut candidates: Vec<usize> = match lane {
                Lane::Stream(stream) => {
                    let lists = [Some(stream), None].map(|it| self.by_stream.get(&it));
                    lists.into_iter().flatten().flatten().copied().collect()
                }
                _ => (0..self.all.len()).collect(),
            };
            candidates.sort();
            for node in candidates.into_iter().map(|index| self.all[index]) {
                if node.end > until && node.work().is_some_and(|work| lane.has(node, work)) {
                    pieces.push(((node.start.max(until), node.end), node));
                    until = node.end;
                }
            }
            pieces
        });
        let first = pieces.partition_point(|((_, end), _)| *end <= time.0);
        let within = pieces[first..].iter().take_while(|((start, _), _)| *start < time.1);
        within.map(|((start, end), node)| ((time.0.max(*start), time.1.min(*end)), *node)).collect()
    }
}

pub(super) fn covered(pieces: &[Piece<'_>]) -> u64 {
    pieces.iter().map(|(time, _)| length(*time)).sum()
}
