//! An explanation as data.

use kernspan_model::Text;
use kernspan_model::request::Failure;
use kernspan_model::stall::Frame;

use super::activity::Kind;
use super::breakdown::LateRank;

/// Why a request, or a range of time, took longer than is typical.
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    /// Its trace, or `None` for a range of time.
    pub trace_id: Option<String>,
    /// The first error in it, or that it never ended.
    pub failure: Option<Failure>,
    /// Its duration less the typical one, or the same for its `wait`. It is negative for a fast request.
    pub extra_ns: i64,
    /// The wait for tokens that is explained in place of the whole request: its name and its length.
    pub wait: Option<(&'static str, u64)>,
    /// The largest first. They add up to `extra_ns`, unless that is too small to have any.
    pub causes: Vec<Cause>,
    /// Whether it stands out from those that it was compared with.
    pub unusual: bool,
    /// The name of its outermost span.
    pub name: String,
    /// When it began.
    pub start_unix_ns: u64,
    /// How long it took.
    pub duration_ns: u64,
    /// How long the typical one takes.
    pub typical_ns: u64,
    /// How many others that comes from.
    pub compared_with: u64,
    /// The usual spread: one in ten takes less than the first, and more than the second is unusual.
    pub usual_ns: (u64, u64),
    /// Its sizes, if requests were compared by those.
    pub sizes: Vec<u64>,
    /// Its fields and events that the typical one lacks, such as "tokens = 903, typically 3".
    pub differences: Vec<String>,
    /// What to know when reading it.
    pub notes: Vec<String>,
    /// The rows of a small waterfall.
    pub waterfall: Vec<Track>,
}

/// A part of the extra time.
#[derive(Clone, Debug)]
pub struct Cause {
    /// What kind of thing took it.
    pub kind: Kind,
    /// The marker, kernel, copy or call, or whose work it waited behind.
    pub name: String,
    /// Its part.
    pub extra_ns: u64,
    /// What sets it apart from the typical request, and whose work was in the way.
    pub evidence: String,
    /// The trace that is most to blame, if that is another.
    pub trace_id: Option<String>,
    /// The batch step that it was found in, if it is a cause of that step's.
    pub step_id: Option<String>,
    /// For a late rank: the kind and the name of its own first cause.
    pub because: Option<(Kind, String)>,
    pub(super) late: Option<LateRank>,
    /// Where the thread was, or the holder of the GIL or of the event loop: a line for each frame.
    pub(super) stack: Text,
    /// Whether that trace is a batch step of the request's, whose own explanation says more.
    pub(super) is_in_step: bool,
    /// When it took its time, from the request's start.
    pub times: Vec<(u64, u64)>,
}

impl Cause {
    /// Its sampled stack, innermost first. Most causes have none.
    pub fn stack(&self) -> impl Iterator<Item = Frame<'_>> {
        self.stack.lines().map(Frame::parse)
    }
}

/// A row of the waterfall.
#[derive(Clone, Debug)]
pub struct Track {
    /// What it shows.
    pub label: String,
    /// When, from the request's start, in order and apart.
    pub times: Vec<(u64, u64)>,
    /// For how long.
    pub total_ns: u64,
}
