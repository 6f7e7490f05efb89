//! One web page that needs no other file: the requests' latencies, their causes and waterfalls, and the profile.

mod data;
mod drafts;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_analysis::{Profiler, Report, RequestLog, Window};
use kernspan_engine::Sink;
use kernspan_model::{Counts, Resource, Span, keys};

use crate::delivery::Delivery;
use drafts::Drafts;
use kernspan_formats::otlp::Message;

/// With less time left than this, a page of so many spans goes without explanations.
const EXPLAINING_TIME: Duration = Duration::from_secs(1);
const MANY_SPANS: u64 = 10_000;

/// The sink of an `.html` file.
pub(crate) struct Page {
    gathered: Option<(Profiler, RequestLog)>,
    title: Option<String>,
    spans: u64,
    delivery: Delivery,
    /// `None` if the page can be written only once, when it is closed.
    drafts: Option<Drafts>,
}

/// All that a page is made of.
#[derive(Default)]
struct Contents {
    title: Option<String>,
    report: Report,
    requests: RequestLog,
    explains: bool,
}

impl Contents {
    fn render(self) -> String {
        let title = self.title.as_deref().unwrap_or("trace");
        let data = data::json(title, &self.report, self.requests.finish(self.explains));
        html(&data, self.report.spans)
    }
}

/// The page of a run with no spans.
pub(crate) fn blank() -> String {
    Contents::default().render()
}

/// Whether a page that starts with `head` has no spans.
pub(crate) fn is_blank(head: &[u8]) -> bool {
    String::from_utf8_lossy(head).contains(r#"<meta name="kernspan-spans" content="0">"#)
}

impl Page {
    pub fn sink(window: Window, delivery: Delivery, can_rewrite: bool) -> Box<dyn Sink> {
        let gathered = Some((Profiler::new(window), RequestLog::default()));
        let drafts = can_rewrite.then(|| Drafts::new(Arc::clone(&delivery.queue)));
        Box::new(Self { gathered, title: None, spans: 0, delivery, drafts })
    }

    fn write_draft_if_due(&mut self) {
        let Self { drafts: Some(drafts), gathered: Some((profiler, requests)), .. } = self else {
            return;
        };
        drafts.write_if_due(|| Contents {
            title: self.title.clone(),
            report: profiler.report(false),
            requests: requests.clone(),
            explains: true,
        });
    }
}

impl Sink for Page {
    fn name(&self) -> Option<&str> {
        Some(&self.delivery.name)
    }

    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.spans += spans.len() as u64;
        self.observe_unsampled(resource, spans);
    }

    fn observe_unsampled(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if let Some((profiler, requests)) = &mut self.gathered {
            profiler.add(resource, spans.iter().map(|span| &**span));
            requests.add(resource, spans.iter().map(|span| &**span));
        }
        if self.title.is_none() {
            let service = resource.attributes.iter().find(|(key, _)| key == keys::SERVICE_NAME);
            self.title = service.and_then(|(_, name)| Some(name.as_text()?.to_string()));
        }
        self.drafts.iter_mut().for_each(Drafts::note_news);
        // An engine that is behind may not tick for long.
        self.write_draft_if_due();
    }

    fn observe_counts(&mut self, counts: &Counts) {
        self.gathered.iter_mut().for_each(|(profiler, ..)| profiler.observe_counts(counts));
    }

    fn tick(&mut self, flush: bool) {
        // A flush mostly comes just before the end.
        if !flush {
            self.write_draft_if_due();
        }
    }

    fn lost(&self) -> u64 {
        self.delivery.queue.lost()
    }

    fn close(&mut self, deadline: Instant) {
        let Some((profiler, requests)) = self.gathered.take() else { return };
        let (title, mut report) = (self.title.take(), profiler.finish(false));
        let has_time = report.spans < MANY_SPANS || Instant::now() + EXPLAINING_TIME < deadline;
        let excuse = "the shutdown left no time to explain the requests";
        report.notes.extend((!has_time).then(|| excuse.to_owned()));
        let page = Contents { title, report, requests, explains: has_time }.render();
        self.drafts = None;
        self.delivery.queue.push(Message { bytes: page.into(), spans: self.spans });
        self.delivery.close(deadline);
    }
}

/// Users' text is only in `data`. With no `<` in it, it cannot end its element or begin a comment.
fn html(data: &str, spans: u64) -> String {
    let scripts = [
        include_str!("common.js"),
        include_str!("waterfall.js"),
        include_str!("causes.js"),
        include_str!("overview.js"),
    ];
    format!(
        include_str!("page.html"),
        spans = spans,
        style = include_str!("page.css"),
        script = scripts.concat(),
        data = data.replace('<', "\\u003c"),
    )
}
