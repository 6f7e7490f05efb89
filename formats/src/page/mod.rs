//! One web page that needs no other file: the requests' latencies, their causes and waterfalls, and the profile.

mod data;
mod snapshots;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use kernspan_analysis::{Profiler, Report, RequestLog, Window};
use kernspan_model::{Counts, Resource, Sink, SinkStatus, Span, TraceId, keys};
use snapshots::Snapshots;

use crate::queue::{Message, MessageQueue};

/// With less time left than this, a page of so many spans goes without explanations.
const EXPLAINING_TIME: Duration = Duration::from_secs(1);
const MANY_SPANS: u64 = 10_000;

/// The sink of an `.html` file.
pub(crate) struct Page {
    profiler: Profiler,
    requests: RequestLog,
    title: Option<String>,
    spans: u64,
    queue: Arc<dyn MessageQueue>,
    /// `None` if the page can be written only once, when it is shut down.
    snapshots: Option<Snapshots>,
}

fn render(title: Option<String>, report: &Report, requests: RequestLog, explains: bool) -> String {
    let title = title.as_deref().unwrap_or("trace");
    html(&data::json(title, report, requests.finish(explains)), report.spans)
}

/// The page of a run with no spans.
pub(crate) fn blank() -> String {
    render(None, &Report::default(), RequestLog::default(), false)
}

/// Whether a page that starts with `head` has no spans.
pub(crate) fn is_blank(head: &[u8]) -> bool {
    String::from_utf8_lossy(head).contains(r#"<meta name="kernspan-spans" content="0">"#)
}

impl Page {
    pub fn sink(
        window: Window,
        queue: Arc<dyn MessageQueue>,
        can_rewrite: bool,
        focus: Option<TraceId>,
    ) -> Box<dyn Sink> {
        let (profiler, requests) = (Profiler::new(window), RequestLog::new(focus));
        let snapshots = can_rewrite.then(Snapshots::default);
        Box::new(Self { profiler, requests, title: None, spans: 0, queue, snapshots })
    }

    fn poll_snapshots(&mut self) {
        let Some(snapshots) = &mut self.snapshots else { return };
        snapshots.poll(&*self.queue, || {
            let (title, requests) = (self.title.clone(), self.requests.clone());
            let now = httpdate::fmt_http_date(SystemTime::now().max(SystemTime::UNIX_EPOCH));
            let mut report = self.profiler.report(false);
            report
                .note_loss(format!("the recording had not ended when this was written, on {now}"));
            move || render(title, &report, requests, true)
        });
    }
}

impl Sink for Page {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.spans += spans.len() as u64;
        self.profiler.add(resource, spans.iter().map(|span| &**span));
        self.requests.add(resource, spans.iter().map(|span| &**span));
        if self.title.is_none() {
            let service = resource.attribute(keys::SERVICE_NAME);
            self.title = service.and_then(|name| Some(name.as_text()?.to_string()));
        }
        self.snapshots.iter_mut().for_each(Snapshots::note_new_spans);
        // An engine that is behind may not tick for long.
        self.poll_snapshots();
    }

    fn tick(&mut self, counts: &Counts, flush: bool) {
        self.profiler.observe_counts(counts);
        // A flush mostly comes just before the end.
        if !flush {
            self.poll_snapshots();
        }
    }

    /// A flush does not wait for a snapshot.
    fn status(&self) -> SinkStatus {
        SinkStatus { lost: self.queue.status().lost, ..SinkStatus::default() }
    }

    fn shutdown(&mut self, counts: &Counts, deadline: Instant) {
        self.tick(counts, true);
        let mut report = std::mem::take(&mut self.profiler).report(false);
        let has_time = report.spans < MANY_SPANS || Instant::now() + EXPLAINING_TIME < deadline;
        let excuse = "the shutdown left no time to explain the requests";
        report.notes.extend((!has_time).then(|| excuse.to_owned()));
        let page = render(self.title.take(), &report, std::mem::take(&mut self.requests), has_time);
        self.queue.push(Message { bytes: page.into(), spans: self.spans });
        self.queue.close(deadline);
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
