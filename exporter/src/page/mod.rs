//! One web page that needs no other file: the requests' latencies, their causes and waterfalls, and the profile.

mod data;

use std::sync::Arc;
use std::time::Instant;

use kernspan_analysis::{Profiler, RecentSpans, Requests, Window};
use kernspan_engine::{Counts, Resource, Sink, Span};

use crate::Message;
use crate::delivery::Delivery;

/// The sink of an `.html` file, which is written when it is closed.
pub(crate) struct Page {
    gathered: Option<(Profiler, Requests, RecentSpans)>,
    title: Option<String>,
    spans: u64,
    delivery: Delivery,
}

impl Page {
    pub fn sink(window: Window, delivery: Delivery) -> Box<dyn Sink> {
        let gathered = Some((Profiler::new(window), Requests::default(), RecentSpans::default()));
        Box::new(Self { gathered, title: None, spans: 0, delivery })
    }
}

impl Sink for Page {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.spans += spans.len() as u64;
        self.observe_unsampled(resource, spans);
    }

    fn observe_unsampled(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if let Some((profiler, requests, recent)) = &mut self.gathered {
            profiler.add(resource, spans.iter().map(|span| &**span));
            requests.add(resource, spans.iter().map(|span| &**span));
            recent.add(resource, spans.iter().map(|span| &**span));
        }
        if self.title.is_none() {
            let service = resource.attributes.iter().find(|(key, _)| key == "service.name");
            self.title = service.and_then(|(_, name)| Some(name.as_text()?.to_string()));
        }
    }

    fn observe_counts(&mut self, counts: &Counts) {
        self.gathered.iter_mut().for_each(|(profiler, ..)| profiler.observe_counts(counts));
    }

    fn lost(&self) -> u64 {
        self.delivery.queue.lost()
    }

    fn close(&mut self, deadline: Instant) {
        let Some((profiler, requests, recent)) = self.gathered.take() else { return };
        let title = self.title.as_deref().unwrap_or("trace");
        let choice = requests.finish();
        let data = data::json(title, &profiler.finish(false), &choice, &recent.explain(&choice));
        self.delivery.queue.push(Message { bytes: html(&data).into(), spans: self.spans });
        self.delivery.close(deadline);
    }
}

/// Users' text is only in `data`. With no `<` in it, it cannot end its element or begin a comment.
fn html(data: &str) -> String {
    let scripts = [
        include_str!("common.js"),
        include_str!("waterfall.js"),
        include_str!("causes.js"),
        include_str!("overview.js"),
    ];
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = scripts.concat(),
        data = data.replace('<', "\\u003c"),
    )
}
