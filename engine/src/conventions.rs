//! The scopes and keys that the engine writes, and that sinks and analyses read.

/// The scope of device work.
pub const GPU_SCOPE: &str = "kernspan.gpu";
/// The scope of calls of a vendor's API.
pub const API_SCOPE: &str = "kernspan.api";
/// The scope of spans that each hold some samples of the counter that they are named after.
pub const COUNTER_SCOPE: &str = "kernspan.counters";
/// The name of the events of such a span.
pub const SAMPLE: &str = "sample";
/// On such an event: the counter's value, an integer or a float.
pub const SAMPLE_VALUE: &str = "value";
/// On such a span: the counter's domain, if it has one.
pub const COUNTER_DOMAIN: &str = "kernspan.domain";

/// The name of `thread.id`, on the outermost spans of a thread that has been given one.
pub const THREAD_NAME: &str = "thread.name";
/// True on a marker that is tied to no thread, and so need not nest with those of `thread.id`.
pub const ASYNC: &str = "kernspan.async";
/// With a cause's key, on a resource that has no spans: so many more are missing from the file.
pub const DROPPED_PREFIX: &str = "kernspan.dropped.";
/// On a link: why it is there.
pub const LINK: &str = "kernspan.link";

/// The scope of a span that stands in for a batch step in a member's trace.
pub const BATCH_SCOPE: &str = "kernspan.batch";
/// On such a span: how many steps in a row it stands for, if more than one.
pub const BATCH_STEPS: &str = "kernspan.batch.steps";
/// The reason of a step's link to a member.
pub const MEMBER_LINK: &str = "member";
/// The reason of a stand-in's link to its step.
pub const STEP_LINK: &str = "step";

/// As a field or an event: the code asks for this span's request to be kept whole.
pub const KEEP: &str = "kernspan.keep";
/// On a request's root: why it was kept whole.
pub const KEPT: &str = "kernspan.kept";
/// On a request's root: the value of its size field.
pub const SIZE: &str = "kernspan.size";

/// Whether markers of this domain are the phases of a request.
#[inline]
pub fn is_phase(scope: &str) -> bool {
    // One word is compared at each place, which for a short text beats setting up a search.
    scope.as_bytes().windows(8).any(|part| part.first_chunk() == Some(b"::phases"))
}

/// Whether markers of this domain are operators.
pub fn is_operator(scope: &str) -> bool {
    scope.ends_with("::op") || scope.contains("::op::")
}
