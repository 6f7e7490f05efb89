//! What the page's script draws, as JSON.

use kernspan_analysis::{Explanation, Group, Member, Report, ShownRequest, Table, Times};
use kernspan_model::stall::{Stall, StallKind};
use kernspan_model::{Attribute, Role, Value, keys};
use kernspan_probe::printable;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// The most rows of each list in the tables.
const ROWS: usize = 50;
/// Longer texts are cut.
const MAX_TEXT: usize = 500;
/// Of a longer stack, the outer frames are left out.
const MAX_FRAMES: usize = 64;

#[derive(Serialize)]
struct Data<'a> {
    title: &'a str,
    headline: String,
    incomplete: bool,
    notes: &'a [String],
    tables: Vec<Table>,
    groups: Vec<GroupData>,
    /// What each [`TextId`] stands for.
    texts: Vec<String>,
}

type TextId = usize;

#[derive(Serialize)]
struct GroupData {
    name: TextId,
    #[serde(flatten)]
    times: Times,
    /// Durations, and how many requests took each.
    steps: Vec<(u64, u64)>,
    requests: Vec<RequestData>,
    /// Indices into `requests`.
    first: usize,
    typical: usize,
    /// How many of all are unusual.
    unusual: u64,
}

#[derive(Serialize)]
struct RequestData {
    trace_id: String,
    start_ms: u64,
    duration_ns: u64,
    left_out: u64,
    /// The outermost span is the first.
    spans: Vec<SpanData>,
    why: Option<WhyData>,
}

#[derive(Serialize)]
struct WhyData {
    verdict: TextId,
    unusual: bool,
    extra_ns: i64,
    causes: Vec<CauseData>,
    notes: Vec<TextId>,
}

#[derive(Serialize)]
struct CauseData {
    /// As `kernspan.slow.cause` has it.
    summary: TextId,
    title: TextId,
    evidence: TextId,
    hint: TextId,
    stack: Vec<TextId>,
    extra_ns: u64,
    times: Vec<(u64, u64)>,
}

/// A list and not an object, since there are so many.
#[derive(Serialize)]
struct SpanData(
    Kind,
    /// The index of its parent, or -1.
    isize,
    /// Its lane, scope and name.
    [TextId; 3],
    /// Its start, from that of the request, and its length.
    (i64, u64),
    /// Keys and values in turn.
    Vec<TextId>,
);

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Marker,
    Failed,
    Call,
    Device,
    Stall,
}

#[derive(Default)]
struct Texts {
    ids: FxHashMap<String, TextId>,
    all: Vec<String>,
}

impl Texts {
    fn id(&mut self, text: &str) -> TextId {
        if let Some(id) = self.ids.get(text) {
            return *id;
        }
        let more = if text.chars().nth(MAX_TEXT).is_some() { "…" } else { "" };
        self.all.push(printable(&format!("{text:.MAX_TEXT$}{more}")));
        self.ids.insert(text.to_owned(), self.all.len() - 1);
        self.all.len() - 1
    }
}

pub(super) fn json(title: &str, report: &Report, groups: Vec<Group>) -> String {
    let mut texts = Texts::default();
    let data = Data {
        title: &printable(title),
        headline: report.headline(),
        incomplete: report.incomplete,
        notes: &report.notes,
        tables: report.tables(ROWS),
        groups: groups.into_iter().map(|it| group(&it, &mut texts)).collect(),
        texts: texts.all,
    };
    serde_json::to_string(&data).expect("all its keys are text")
}

fn group(group: &Group, texts: &mut Texts) -> GroupData {
    GroupData {
        name: texts.id(&group.name),
        times: group.durations.times(),
        steps: group.durations.steps(),
        requests: group.requests.iter().map(|it| request(it, texts)).collect(),
        first: group.first,
        typical: group.typical,
        unusual: group.unusual,
    }
}

fn why(explanation: &Explanation, texts: &mut Texts) -> WhyData {
    let causes = explanation.visible_causes().map(|cause| CauseData {
        summary: texts.id(&format!("{}: {}", cause.kind.name(), cause.name)),
        title: texts.id(&cause.title()),
        evidence: texts.id(&cause.evidence),
        hint: texts.id(cause.kind.hint()),
        stack: cause.stack().take(MAX_FRAMES).map(|it| texts.id(&it.to_string())).collect(),
        extra_ns: cause.extra_ns,
        times: cause.times.clone(),
    });
    WhyData {
        causes: causes.collect(),
        verdict: texts.id(&explanation.verdict()),
        unusual: explanation.unusual,
        extra_ns: explanation.extra_ns,
        notes: explanation.remarks().map(|note| texts.id(&note)).collect(),
    }
}

fn request(request: &ShownRequest, texts: &mut Texts) -> RequestData {
    let root = &request.root;
    let why = request.explanation.as_ref().map(|it| why(it, texts));
    let members = || [root].into_iter().chain(&request.members);
    let indices: FxHashMap<u64, isize> =
        members().zip(0..).map(|(member, index)| (member.span.context.span, index)).collect();
    let has_several = members().any(|member| member.process.number != root.process.number);
    let mut span = |Member { process, span, .. }: &Member| {
        let stall = Stall::read(span);
        let (kind, mut lane) = match Role::of(span) {
            Role::Work(work) => {
                let context = match work.context {
                    0 | 1 => String::new(),
                    context => format!(" context {context}"),
                };
                let device = format!("{} {}{context}", work.api_title(), work.device_index);
                (Kind::Device, format!("{device} · {}", work.lane_title()))
            }
            Role::Call(_) => (Kind::Call, "Host".to_owned()),
            // They have a lane of their own, since they need not nest with the markers.
            Role::Stall => {
                let is_sample = stall.as_ref().is_some_and(|it| it.kind == StallKind::Running);
                (if is_sample { Kind::Call } else { Kind::Stall }, "Stalls".to_owned())
            }
            _ if span.error.is_some() => (Kind::Failed, "Host".to_owned()),
            _ => (Kind::Marker, "Host".to_owned()),
        };
        if has_several {
            lane = format!("{} · {lane}", process.title());
        }
        let thread =
            (span.thread != 0).then(|| (keys::THREAD_ID.to_owned(), span.thread.to_string()));
        let error = span.error.iter().map(|message| ("error".to_owned(), message.to_string()));
        let events = span.events.iter().map(|event| {
            let at = kernspan_analysis::duration(event.time.saturating_sub(span.start));
            (format!("event at {at}"), format!("{} {}", event.name, pairs(&event.attributes)))
        });
        let links = span.links.iter().map(|link| ("link".to_owned(), link.context.to_string()));
        let fields = span.attributes.iter().flat_map(|(key, value)| field_rows(key, value));
        let name = match stall.filter(|it| !it.reason.is_empty()) {
            Some(stall) => format!("{}: {}", span.name, stall.reason).into(),
            None => span.name.clone(),
        };
        let fields = error.chain(fields).chain(thread).chain(events).chain(links);
        SpanData(
            kind,
            indices.get(&span.parent).copied().unwrap_or(-1),
            [lane.as_str(), &span.scope, &name].map(|it| texts.id(it)),
            (span.start.wrapping_sub(root.span.start) as i64, span.duration()),
            fields.flat_map(|(key, value)| [key, value]).map(|text| texts.id(&text)).collect(),
        )
    };
    RequestData {
        trace_id: format!("{:032x}", root.span.context.trace_id()),
        start_ms: root.span.start / 1_000_000,
        duration_ns: request.duration_ns,
        left_out: request.left_out,
        spans: members().map(&mut span).collect(),
        why,
    }
}

/// A stack has a row for each frame, with the key on the first.
fn field_rows(key: &str, value: &Value) -> Vec<(String, String)> {
    let Some(stack) = value.as_text().filter(|_| key == keys::STACK) else {
        return vec![(key.to_owned(), value.to_string())];
    };
    let keys = [key].into_iter().chain([""; MAX_FRAMES - 1]);
    keys.zip(stack.lines()).map(|(key, frame)| (key.to_owned(), frame.to_owned())).collect()
}

fn pairs(attributes: &[Attribute]) -> String {
    let pairs = attributes.iter().map(|(key, value)| format!("{key}={value}"));
    pairs.collect::<Vec<_>>().join(" ")
}
