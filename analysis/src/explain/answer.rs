//! Answers a [`Question`]: the way in for `kernspan explain`.

use kernspan_model::{TraceId, hex};

use super::explanation::Explanation;
use super::range;
use super::requests::explain_all;
use super::search::{Found, Moment, NO_SPANS, Question, find};
use super::source::{Input, Reader};
use super::steps::go_into_steps;
use crate::text::duration;

/// So many of the next slowest are named.
const RUNNERS_UP: usize = 3;

/// Answers `question` from the spans that `read` gives, or says why it cannot.
pub fn explain(question: &Question, read: &mut Reader<'_>) -> Result<Explanation, String> {
    let mut input = Input::new(read);
    let mut explanation = match question.range {
        Some(moments) => explain_range(moments, question.pid, &mut input)?,
        None => explain_request(question, &mut input)?,
    };
    // A step that cannot be explained leaves the request's own causes.
    let _ = go_into_steps(&mut [&mut explanation], &mut input);
    Ok(explanation)
}

/// The trace of the request that [`explain`] would take, in one pass.
pub fn find_trace(question: &Question, read: &mut Reader<'_>) -> Result<TraceId, String> {
    Ok(find(question, &mut Input::new(read))?.chosen.judged.request.key.0)
}

fn explain_range(
    moments: [Moment; 2],
    pid: Option<u32>,
    input: &mut Input<'_, '_>,
) -> Result<Explanation, String> {
    let (mut extent, mut spans) = ((u64::MAX, 0), 0);
    input.each(|_, span| {
        (extent, spans) = ((span.start.min(extent.0), span.end.max(extent.1)), spans + 1);
    })?;
    let [from, to] = moments.map(|moment| match moment {
        Moment::Unix(ns) => ns,
        Moment::Offset(ns) => extent.0.saturating_add(ns),
    });
    match spans {
        0 => Err(NO_SPANS.to_owned()),
        _ if to <= from => Err("--to must be later than --from".to_owned()),
        _ => range::explain(input, (extent, spans), (from, to), pid),
    }
}

fn explain_request(question: &Question, input: &mut Input<'_, '_>) -> Result<Explanation, String> {
    let Found { survey, chosen, runners_up } = find(question, input)?;
    let request = &chosen.judged.request;
    let mut sizes = question.size_fields.names().iter().zip(request.sizes);
    if let Some((field, _)) = sizes.find(|(_, size)| *size == 0) {
        return Err(format!("the request {:?} has no integer field {field:?}", request.name));
    }
    let explanation = explain_all(input, &survey, &[&chosen])?.remove(&request.key);
    let mut explanation = explanation.ok_or("the file changed while it was read")?;
    let next = runners_up.iter().map(|it| &it.judged).filter(|it| it.is_unusual());
    let next =
        next.map(|it| format!("{} ({})", hex(it.request.key.0), duration(it.request.duration())));
    let next: Vec<_> = next.take(RUNNERS_UP).collect();
    if !next.is_empty() {
        explanation.notes.push(format!("The next slowest: {}.", next.join(", ")));
    }
    Ok(explanation)
}
