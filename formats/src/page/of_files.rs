//! The page of trace files, which are read several times for it.

use kernspan_analysis::Overview;
use kernspan_model::TraceId;

use super::data::Contents;
use super::{note_title, profile, render};
use crate::profiled::with_profile;
use crate::read::Input;

/// The page of trace files. It holds the trace `focus` and opens on it, however that ranks. `source`
/// is what to give a command for the same spans. Gives the page, and how many spans it is of.
pub fn page_of(
    input: &mut Input,
    source: &str,
    focus: Option<TraceId>,
) -> Result<(String, u64), String> {
    let mut title = None;
    let (overview, mut profiler) =
        with_profile(input, &mut |resource, _| note_title(&mut title, resource), |read| {
            Overview::read(read, focus)
        })?;
    let mut profile = profile(&mut profiler);
    profile.report.notes.extend(input.notes_on_ranks());
    let (source, spans) = (Some(source.to_owned()), profile.report.spans);
    Ok((render(Contents { title, source, has_focus: focus.is_some(), profile, overview }), spans))
}
