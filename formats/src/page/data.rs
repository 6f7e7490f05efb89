//! What the page's script draws, as JSON. `script/model.js` reads it.
//!
//! What there is much of is written as lists, and not as objects. Times are nanoseconds since `origin`.

use std::collections::BTreeMap;

use kernspan_analysis::{
    BatchMember, BatchStep, CauseCount, DeviceUse, Explanation, Group, HeldRequest, Incident,
    IncidentKind, Latencies, Overview, RequestRow, Row, Table, Times, Trouble,
};
use kernspan_model::request::Class;
use kernspan_model::{SpanKey, from_hex};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::spans::{MAX_FRAMES, SpanEncoder, Waterfall};
use super::texts::{TextId, Texts, cut};

/// What a page is made of.
#[derive(Default)]
pub(super) struct Contents {
    /// The name of the service.
    pub title: Option<String>,
    /// What to give a command for the same spans, if they can be read again.
    pub source: Option<String>,
    /// Whether the first held request was asked for.
    pub has_focus: bool,
    pub profile: DeviceUse,
    pub overview: Overview,
}

#[derive(Serialize)]
struct Data<'a> {
    title: String,
    headline: String,
    incomplete: bool,
    notes: &'a [String],
    source: Option<&'a str>,
    has_focus: bool,
    /// In seconds since the epoch.
    origin: u64,
    groups: Vec<GroupData>,
    causes: Vec<CauseData>,
    rows: Vec<RowData>,
    /// The width of a column, and the cells.
    density: (u64, Vec<DensityCell>),
    /// Each has its kind, time, name, process and trace.
    incidents: Vec<(&'static str, Time, TextId, Option<u32>, TextId)>,
    /// Stalls up to this length are left out.
    shortest_stall: u64,
    /// Each has its process, its time, and the process that it replaces.
    lifetimes: Vec<(u32, Time, Option<u32>)>,
    #[serde(flatten)]
    batches: Batches,
    held: Vec<HeldData>,
    idle: Vec<IdleData>,
    tables: Vec<TableData>,
    /// The title and the rank of each.
    processes: BTreeMap<u32, (TextId, Option<u64>)>,
    #[serde(flatten)]
    spans: SpanEncoder,
    texts: Texts,
}

/// Its group, latency, start, level and count.
type DensityCell = (usize, usize, i64, u32, u64);
/// A start and a length.
type Time = (i64, u64);

#[derive(Serialize)]
struct GroupData {
    name: Option<TextId>,
    number: Option<usize>,
    kind: &'static str,
    latencies: Latencies<Times>,
}

#[derive(Serialize)]
struct CauseData {
    group: usize,
    kind: &'static str,
    /// Its title, its name and its hint.
    words: [TextId; 3],
    requests: u64,
    extra: u64,
}

#[derive(Serialize)]
struct RowData(
    /// Its group.
    usize,
    /// Its name.
    TextId,
    /// Its trace.
    TextId,
    /// Its start.
    i64,
    /// Those of its [`Latencies`] that it has.
    Vec<u64>,
    /// The typical duration.
    u64,
    /// Its fields.
    Vec<TextId>,
    #[serde(skip_serializing_if = "Option::is_none")] Option<TroubleData>,
);

#[derive(Serialize)]
struct TroubleData {
    extra: u64,
    wait: Option<&'static str>,
    cause: Option<usize>,
    failure: Option<usize>,
    error: TextId,
}

/// Steps in a row in which a member did the same: its trace, its phase, its tokens in each, the first
/// step, and how many they are.
type Run = (TextId, TextId, u64, usize, usize);

#[derive(Serialize)]
struct Batches {
    /// Each has its trace, name, process and time. Those of a process come together.
    steps: Vec<(TextId, TextId, u32, Time)>,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct HeldData {
    row: usize,
    peer: Option<usize>,
    why: Option<Why>,
    lacks_steps: bool,
    idle: Vec<IdleData>,
    #[serde(flatten)]
    waterfall: Waterfall,
}

#[derive(Serialize)]
struct Why {
    verdict: TextId,
    extra: i64,
    causes: Vec<Finding>,
    notes: Vec<TextId>,
}

#[derive(Serialize)]
struct Finding {
    kind: &'static str,
    title: TextId,
    evidence: TextId,
    hint: TextId,
    stack: Vec<TextId>,
    extra: u64,
    /// From the request's start.
    times: Vec<(u64, u64)>,
    /// The trace that is to blame, and the step that it was found in.
    culprit: TextId,
    step: TextId,
}

#[derive(Serialize)]
struct IdleData {
    device: TextId,
    busy: u64,
    wall: u64,
    /// Each with its hint and its time. `None` if records are missing.
    reasons: Option<Vec<(TextId, TextId, u64)>>,
    /// Each with what the host was in.
    gaps: Vec<(Time, TextId)>,
}

#[derive(Serialize)]
struct TableData {
    title: String,
    columns: Vec<&'static str>,
    rows: Vec<TableRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum TableRow {
    Group(TextId),
    Cells(Vec<(TextId, u64)>),
    Remark(TextId),
}

struct Encoder {
    origin_ns: u64,
    texts: Texts,
}

/// With so many `rows` in each list of a table at most.
pub(super) fn json(
    Contents { title, source, has_focus, profile, overview }: &Contents,
    rows: usize,
) -> String {
    let (report, index) = (&profile.report, &overview.index);
    let origin = profile.start / 1_000_000_000;
    let mut it = Encoder { origin_ns: origin * 1_000_000_000, texts: Texts::default() };
    let places = FxHashMap::from_iter(index.rows.iter().map(|row| row.key).zip(0..));
    let mut spans = SpanEncoder::default();
    let held = overview.held.iter().filter_map(|held| it.held(held, overview, &places, &mut spans));
    let held = held.collect();
    let cells = index.density.cells.iter().map(|(&(group, latency, column, level), count)| {
        (group, latency, it.at(column << index.density.shift), level, *count)
    });
    let mut cells = Vec::from_iter(cells);
    cells.sort_unstable();
    let (incidents, shortest_stall) = overview.incidents();
    let lifetimes = &overview.lifetimes;
    let processes = lifetimes.iter().map(|it| it.process.number).chain(spans.processes());
    let processes = processes.filter_map(|number| {
        Some((number, (it.texts.id(&overview.process(number)?.title()), spans.rank_of(number))))
    });
    let processes = processes.collect();
    let data = Data {
        title: cut(title.as_deref().unwrap_or("trace")),
        headline: report.headline(),
        incomplete: report.incomplete,
        notes: &report.notes,
        source: source.as_deref(),
        has_focus: *has_focus,
        origin,
        groups: overview.groups.iter().map(|group| it.group(group)).collect(),
        causes: index.causes.iter().map(|cause| it.cause(cause)).collect(),
        rows: index.rows.iter().map(|row| it.row(row)).collect(),
        density: (1 << index.density.shift, cells),
        incidents: incidents.iter().map(|incident| it.incident(incident)).collect(),
        shortest_stall,
        lifetimes: lifetimes
            .iter()
            .map(|l| (l.process.number, it.time(l.time), l.replaces))
            .collect(),
        batches: it.batches(overview.steps()),
        held,
        idle: it.idle(profile),
        tables: report.tables(rows).into_iter().map(|table| it.table(table)).collect(),
        processes,
        spans,
        texts: it.texts,
    };
    serde_json::to_string(&data).expect("all its keys are text or numbers")
}

impl Encoder {
    fn at(&self, time: u64) -> i64 {
        time.wrapping_sub(self.origin_ns) as i64
    }

    fn time(&self, (start, end): (u64, u64)) -> Time {
        (self.at(start), end - start)
    }

    fn group(&mut self, Group { name, class, number, latencies }: &Group) -> GroupData {
        let kind = match class {
            Class::Request => "request",
            Class::Step => "batch step",
            Class::Operator => "operator",
            Class::InferredStep => "inferred step",
            Class::Library => "library range",
            Class::Unmarked => "slice",
        };
        let name = name.as_ref().map(|name| self.texts.id(name));
        GroupData { name, number: *number, kind, latencies: *latencies }
    }

    fn cause(&mut self, cause: &CauseCount) -> CauseData {
        CauseData {
            group: cause.group,
            kind: match cause.trouble {
                Trouble::Slow => "slow",
                Trouble::Error => "error",
                Trouble::Failed => "failed",
            },
            words: [&*cause.title, &cause.name, cause.hint].map(|text| self.texts.id(text)),
            requests: cause.requests,
            extra: cause.extra_ns,
        }
    }

    fn row(&mut self, row: &RequestRow) -> RowData {
        let RequestRow { extra_ns: extra, wait, cause, failure, latencies, .. } = *row;
        let details = row.details.as_deref();
        let fields = details.iter().flat_map(|it| it.fields.lines()).map(|it| self.texts.id(it));
        let fields = fields.collect();
        let error = details.and_then(|it| it.failure.as_ref()?.message.as_deref());
        let error = self.texts.id(error.unwrap_or_default());
        let known = if latencies[1..] == [0; 3] { &latencies[..1] } else { &latencies };
        let trouble = cause.or(failure).map(|_| TroubleData { extra, wait, cause, failure, error });
        let (trace, start) = (self.texts.trace(row.key.0), self.at(row.time.0));
        RowData(
            row.group,
            self.texts.id(&row.name),
            trace,
            start,
            known.to_vec(),
            row.typical_ns,
            fields,
            trouble,
        )
    }

    fn incident(&mut self, it: &Incident) -> (&'static str, Time, TextId, Option<u32>, TextId) {
        let kind = match it.kind {
            IncidentKind::Stall => "stall",
            IncidentKind::CpuThrottled => "cpu",
            IncidentKind::GpuThrottled => "gpu",
            IncidentKind::Window => "window",
        };
        let trace = it.trace.map_or(0, |trace| self.texts.trace(trace));
        (kind, self.time(it.time), self.texts.id(&it.name), it.process, trace)
    }

    fn batches(&mut self, steps: &[BatchStep]) -> Batches {
        let mut steps = Vec::from_iter(steps);
        steps.sort_by_key(|step| step.process);
        let (mut runs, mut latest) =
            (Vec::<Run>::new(), FxHashMap::<(u32, &BatchMember), usize>::default());
        for (place, step) in steps.iter().enumerate() {
            for member in step.members.iter() {
                match latest.get(&(step.process, member)).map(|run| &mut runs[*run]) {
                    Some((.., first, count)) if *first + *count == place => *count += 1,
                    _ => {
                        latest.insert((step.process, member), runs.len());
                        let (trace, phase) =
                            (self.texts.trace(member.trace), self.texts.id(&member.phase));
                        runs.push((trace, phase, member.tokens, place, 1));
                    }
                }
            }
        }
        let step = |it: &BatchStep| {
            (self.texts.trace(it.key.0), self.texts.id(&it.name), it.process, self.time(it.time))
        };
        Batches { steps: steps.into_iter().map(step).collect(), runs }
    }

    fn held(
        &mut self,
        held: &HeldRequest,
        overview: &Overview,
        places: &FxHashMap<SpanKey, usize>,
        spans: &mut SpanEncoder,
    ) -> Option<HeldData> {
        let row = *places.get(&held.key())?;
        let start = overview.index.rows[row].time.0;
        Some(HeldData {
            row,
            peer: held.peer.and_then(|peer| places.get(&peer).copied()),
            why: held.explanation.as_deref().map(|it| self.why(it)),
            lacks_steps: overview.lacks_steps(held),
            idle: held.device_use.as_deref().map(|it| self.idle(it)).unwrap_or_default(),
            waterfall: spans.waterfall(overview, held, start, &mut self.texts),
        })
    }

    fn why(&mut self, explanation: &Explanation) -> Why {
        let texts = &mut self.texts;
        let causes = explanation.visible_causes().map(|cause| {
            let [culprit, step] = [&cause.trace_id, &cause.step_id]
                .map(|id| id.as_deref().and_then(from_hex).map_or(0, |id| texts.trace(id)));
            Finding {
                kind: cause.kind.name(),
                title: texts.id(&cause.title()),
                evidence: texts.id(&cause.evidence),
                hint: texts.id(cause.kind.hint()),
                stack: cause.stack().take(MAX_FRAMES).map(|it| texts.id(&it.to_string())).collect(),
                extra: cause.extra_ns,
                times: cause.times.clone(),
                culprit,
                step,
            }
        });
        Why {
            causes: causes.collect(),
            verdict: texts.id(&explanation.verdict()),
            extra: explanation.extra_ns,
            notes: explanation.remarks().map(|note| texts.id(&note)).collect(),
        }
    }

    fn idle(&mut self, DeviceUse { report, start }: &DeviceUse) -> Vec<IdleData> {
        let devices =
            report.devices.iter().enumerate().take(super::MAX_DEVICES).map(|(place, device)| {
                let reasons = device.idle.map(|idle| {
                    let reasons = idle.reasons().into_iter();
                    reasons
                        .map(|(why, hint, ns)| (self.texts.id(why), self.texts.id(hint), ns))
                        .collect()
                });
                let gaps = report.idle_gaps.iter().filter(|gap| gap.device == place).map(|gap| {
                    let host = self.texts.id(gap.host.as_deref().unwrap_or_default());
                    ((self.at(start + gap.start_ns), gap.duration_ns), host)
                });
                let gaps = gaps.collect();
                let name = format!("{}: {}", report.device_label(device), device.name);
                let (busy, wall) = (device.busy_ns, report.wall_ns);
                IdleData {
                    device: self.texts.id(name.trim_end_matches(": ")),
                    busy,
                    wall,
                    reasons,
                    gaps,
                }
            });
        devices.collect()
    }

    fn table(&mut self, Table { title, columns, rows }: Table) -> TableData {
        let rows = rows.into_iter().map(|row| match row {
            Row::Group(text) => TableRow::Group(self.texts.id(&text)),
            Row::Remark(text) => TableRow::Remark(self.texts.id(&text)),
            Row::Cells(cells) => TableRow::Cells(
                cells.iter().map(|it| (self.texts.id(&it.text), it.value)).collect(),
            ),
        });
        TableData {
            title,
            columns: columns.iter().map(|it| it.title).collect(),
            rows: rows.collect(),
        }
    }
}
