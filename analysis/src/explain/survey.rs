//! The first reading: which requests there are, and whose each trace is.

use kernspan_model::Text;
use rustc_hash::FxHashMap;

use super::node::{Node, Part, TraceId};
use super::source::Source;
use kernspan_model::intervals::Interval;

/// The name and the process of each trace's outermost span.
pub type Owners = FxHashMap<TraceId, (Text, u32)>;

#[derive(Default)]
pub struct Survey {
    /// In the order of their starts.
    pub requests: Vec<Node>,
    pub owners: Owners,
    pub extent: Interval,
    pub spans: u64,
    /// Whether earlier requests have been left out.
    pub lacks_first: bool,
}

impl Survey {
    /// Requests are the markers of that `name`, or else the outermost ones.
    pub fn of(source: &mut dyn Source, name: Option<&str>) -> Result<Self, String> {
        let mut survey = Self { extent: (u64::MAX, 0), ..Self::default() };
        let mut outermost = FxHashMap::<TraceId, Vec<Node>>::default();
        source.scan(&mut |node| {
            survey.spans += 1;
            survey.extent = (survey.extent.0.min(node.start), survey.extent.1.max(node.end));
            if !matches!(node.part, Part::Marker(_) | Part::Unmarked) {
                return;
            }
            if node.is_marker() && name.is_some_and(|name| node.name == name) {
                survey.requests.push(node.clone());
            }
            if node.parent == 0 {
                outermost.remove(&node.trace);
                survey.owners.insert(node.trace, (node.name.clone(), node.process));
                survey.requests.extend((name.is_none() && node.is_marker()).then(|| node.clone()));
            } else if !survey.owners.contains_key(&node.trace) {
                add_outermost(outermost.entry(node.trace).or_default(), node);
            }
        })?;
        for (trace, mut nodes) in outermost {
            nodes.sort_by_key(|node| (node.end, !node.start));
            let mut tops = Vec::new();
            nodes.iter().for_each(|node| add_outermost(&mut tops, node));
            survey.owners.extend(tops.first().map(|top| (trace, (top.name.clone(), top.process))));
            survey.requests.extend(tops.into_iter().filter(|it| name.is_none() && it.is_marker()));
        }
        survey.requests.sort_by_key(|request| (request.start, request.key()));
        Ok(survey)
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Node> + Clone {
        self.requests.iter().filter(move |request| request.name == name)
    }
}

/// For a trace whose root is elsewhere. Spans mostly come as they end, which keeps the list short.
fn add_outermost(tops: &mut Vec<Node>, node: &Node) {
    let holds = |outer: &Node, inner: &Node| {
        let surrounds = outer.start <= inner.start && inner.end <= outer.end;
        inner.parent == outer.id
            || surrounds && outer.parent != inner.id && outer.parent != inner.parent
    };
    while tops.pop_if(|last| holds(node, last)).is_some() {}
    if !tops.last().is_some_and(|last| holds(last, node)) {
        tops.push(node.clone());
    }
}
