//! One web page that needs no other file: which requests were slow or failed, when, and why.

mod data;
#[cfg(feature = "input")]
pub(crate) mod of_files;
mod snapshots;
mod spans;
mod texts;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use data::Contents;
use kernspan_analysis::{DeviceUse, Profiler, RequestLog, Window};
use kernspan_model::{Counts, Resource, Sink, SinkStatus, Span, keys};
use snapshots::Snapshots;

use crate::queue::{Message, MessageQueue};

/// A page that would be larger shows less of everything.
const MAX_BYTES: usize = 9_500_000;
/// The most rows of each list in the tables, and the most devices whose idle time is shown.
const MAX_ROWS: usize = 200;
const MAX_DEVICES: usize = 16;
/// With less time left than this, a page of so many spans goes without explanations.
const EXPLAINING_TIME: Duration = Duration::from_secs(1);
const MANY_SPANS: u64 = 10_000;

/// The sink of a running program's `.html` file.
pub(crate) struct Page {
    profiler: Profiler,
    requests: RequestLog,
    title: Option<String>,
    spans: u64,
    queue: Arc<dyn MessageQueue>,
    /// `None` if the page can be written only once, when it is shut down.
    snapshots: Option<Snapshots>,
}

fn note_title(title: &mut Option<String>, resource: &Resource) {
    if title.is_none() {
        *title =
            resource.attribute(keys::SERVICE_NAME).and_then(|it| Some(it.as_text()?.to_string()));
    }
}

fn profile(profiler: &mut Profiler) -> DeviceUse {
    DeviceUse { report: profiler.report(false), start: profiler.start() }
}

fn render(mut contents: Contents) -> String {
    let mut share = 1.0;
    loop {
        let data = data::json(&contents, (MAX_ROWS as f64 * share).ceil() as usize);
        let page = html(&data, contents.profile.report.spans);
        if page.len() <= MAX_BYTES || share < 0.001 {
            return page;
        }
        share *= 0.8 * MAX_BYTES as f64 / page.len() as f64;
        contents.overview.shrink(share);
    }
}

/// The page of a run with no spans.
pub(crate) fn blank() -> String {
    render(Contents::default())
}

/// Whether a page that starts with `head` has no spans.
pub(crate) fn is_blank(head: &[u8]) -> bool {
    String::from_utf8_lossy(head).contains(r#"<meta name="kernspan-spans" content="0">"#)
}

impl Page {
    pub fn sink(queue: Arc<dyn MessageQueue>, can_rewrite: bool) -> Box<dyn Sink> {
        let (profiler, requests) = (Profiler::new(Window::LIVE), RequestLog::default());
        let snapshots = can_rewrite.then(Snapshots::default);
        Box::new(Self { profiler, requests, title: None, spans: 0, queue, snapshots })
    }

    fn poll_snapshots(&mut self) {
        let Some(snapshots) = &mut self.snapshots else { return };
        snapshots.poll(&*self.queue, || {
            let (title, requests) = (self.title.clone(), self.requests.clone());
            let now = httpdate::fmt_http_date(SystemTime::now().max(SystemTime::UNIX_EPOCH));
            let mut profile = profile(&mut self.profiler);
            let loss = format!("the recording had not ended when this was written, on {now}");
            profile.report.note_loss(loss);
            move || {
                render(Contents {
                    title,
                    profile,
                    overview: requests.finish(true),
                    ..Contents::default()
                })
            }
        });
    }
}

impl Sink for Page {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.spans += spans.len() as u64;
        self.profiler.add(resource, spans.iter().map(|span| &**span));
        self.requests.add(resource, spans.iter().map(|span| &**span));
        note_title(&mut self.title, resource);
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
        let mut profile = profile(&mut std::mem::take(&mut self.profiler));
        let has_time = self.spans < MANY_SPANS || Instant::now() + EXPLAINING_TIME < deadline;
        let excuse = "the shutdown left no time to explain the requests";
        profile.report.notes.extend((!has_time).then(|| excuse.to_owned()));
        let overview = std::mem::take(&mut self.requests).finish(has_time);
        let page =
            render(Contents { title: self.title.take(), profile, overview, ..Contents::default() });
        self.queue.push(Message { bytes: page.into(), spans: self.spans });
        self.queue.close(deadline);
    }
}

/// Users' text is only in `data`. With no `<` in it, it cannot end its element or begin a comment.
fn html(data: &str, spans: u64) -> String {
    let scripts = [
        include_str!("script/common.js"),
        include_str!("script/model.js"),
        include_str!("script/address.js"),
        include_str!("script/timeline.js"),
        include_str!("script/causes.js"),
        include_str!("script/latency.js"),
        include_str!("script/list.js"),
        include_str!("script/lanes.js"),
        include_str!("script/request.js"),
        include_str!("script/idle.js"),
        include_str!("script/tables.js"),
        include_str!("script/main.js"),
    ];
    format!(
        include_str!("page.html"),
        spans = spans,
        style = include_str!("page.css"),
        script = scripts.concat(),
        data = data.replace('<', "\\u003c"),
    )
}
