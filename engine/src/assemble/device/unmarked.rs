//! Root spans for device work that was launched outside any marker. There is one for each second,
//! so that each kernel does not become a trace of its own.

use kernspan_model::Span;
use kernspan_model::keys::GPU_SCOPE;
use kernspan_probe::SpanContext;
use rustc_hash::FxHashMap;

use super::{Ids, SECOND_NS, View};
use crate::assemble::partial::{Output, Partial};

struct Root {
    partial: Partial,
    end_ns: u64,
    last_used_ns: u64,
}

#[derive(Default)]
pub(super) struct UnmarkedRoots(FxHashMap<u64, Root>);

impl UnmarkedRoots {
    /// Returns the root of the launch's second, stretched to hold the work.
    pub fn cover(
        &mut self,
        launch_ns: u64,
        [start_ns, end_ns]: [u64; 2],
        view: &View<'_>,
        ids: &mut Ids,
    ) -> SpanContext {
        let root = self.0.entry(launch_ns / SECOND_NS).or_insert_with(|| {
            let name = "unmarked device work".into();
            let span = Box::new(Span {
                context: ids.next(None),
                scope: GPU_SCOPE.into(),
                name,
                ..Span::default()
            });
            Root { partial: Partial { span, start_ns: u64::MAX }, end_ns: 0, last_used_ns: 0 }
        });
        root.partial.start_ns = root.partial.start_ns.min(launch_ns).min(start_ns);
        root.partial.span.start = view.timeline.wall(root.partial.start_ns);
        root.end_ns = root.end_ns.max(end_ns);
        root.last_used_ns = view.watermark_ns;
        root.partial.span.context
    }

    pub fn end_stale(&mut self, now_ns: u64, output: &mut Output) {
        let is_stale = |root: &Root| {
            now_ns == u64::MAX || now_ns.saturating_sub(root.last_used_ns) > SECOND_NS
        };
        for (_, root) in self.0.extract_if(|_, root| is_stale(root)) {
            output.end(root.partial, root.end_ns);
        }
    }
}
