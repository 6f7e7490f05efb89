//! A report as tables of text, which the terminal and the page both show.

use kernspan_model::kernel::title;
use serde::Serialize;

use super::units::{bytes, count, duration, share};
use crate::{DeviceRow, RankRow, Report, StallRow, Times};

/// A table. Its first column names the rows.
#[derive(Debug, Serialize)]
pub struct Table {
    /// What it shows.
    pub title: String,
    /// Its columns.
    pub columns: Vec<Column>,
    /// Its rows.
    pub rows: Vec<Row>,
}

/// A column of a [`Table`].
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Column {
    /// Its heading.
    pub title: &'static str,
    /// Where room is short, the columns with the highest of these go first. Zero stays.
    pub spare: u8,
}

/// A row of a [`Table`].
#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Row {
    /// The heading of the rows that follow.
    Group(String),
    /// A cell for each column.
    Cells(Vec<String>),
    /// Says what is left out.
    Remark(String),
}

pub(crate) fn table(title: &str, columns: &[(&'static str, u8)], rows: Vec<Row>) -> Option<Table> {
    let columns = columns.iter().map(|&(title, spare)| Column { title, spare }).collect();
    (!rows.is_empty()).then(|| Table { title: title.to_owned(), columns, rows })
}

/// The first `limit` as rows, and a remark on the rest.
pub(crate) fn top<T>(
    items: &[T],
    limit: usize,
    total_ns: impl Fn(&T) -> u64,
    cells: impl Fn(&T) -> Vec<String>,
) -> Vec<Row> {
    let (shown, rest) = items.split_at(limit.min(items.len()));
    let rest_ns = rest.iter().map(total_ns).fold(0, u64::saturating_add);
    let remark = format!("and {} more, with {}", count(rest.len() as u64), duration(rest_ns));
    let remark = (!rest.is_empty()).then_some(Row::Remark(remark));
    shown.iter().map(|item| Row::Cells(cells(item))).chain(remark).collect()
}

impl Report {
    /// One line on the whole.
    #[doc(hidden)]
    pub fn headline(&self) -> String {
        let state = if self.incomplete { ", incomplete" } else { "" };
        let noun = if self.spans == 1 { "span" } else { "spans" };
        format!("Wall time {}, {} {noun}{state}", duration(self.wall_ns), count(self.spans))
    }

    /// Its tables that are not empty, with at most `limit` rows for each list.
    #[doc(hidden)]
    pub fn tables(&self, limit: usize) -> Vec<Table> {
        let tables = [
            self.per_call_table(),
            self.marker_table(limit),
            self.stall_table(limit),
            self.host_table(limit),
            self.device_table(),
            self.rank_table(limit),
            self.class_table(),
            self.operation_table(limit),
            self.idle_table(),
            self.gap_table(),
        ];
        tables.into_iter().flatten().collect()
    }

    fn per_call_table(&self) -> Option<Table> {
        let Times { calls, total_ns, min_ns, p50_ns, p99_ns, max_ns } = self.per_call?;
        let times = [min_ns, p50_ns, total_ns / calls.max(1), p99_ns, max_ns].map(duration);
        let cells = ["closure".to_owned(), count(calls)].into_iter().chain(times).collect();
        let columns =
            [("", 0), ("Calls", 0), ("Min", 1), ("p50", 0), ("Mean", 3), ("p99", 0), ("Max", 2)];
        table("Each call", &columns, vec![Row::Cells(cells)])
    }

    fn marker_table(&self, limit: usize) -> Option<Table> {
        let mut rows = Vec::new();
        let mut domains = self.markers.chunk_by(|a, b| a.domain == b.domain);
        let has_device = !self.operations.is_empty();
        for domain in domains.by_ref().take(limit) {
            let name = &domain[0].domain;
            rows.push(Row::Group(if name.is_empty() { "(no domain)" } else { name }.to_owned()));
            rows.extend(top(
                domain,
                limit,
                |row| row.times.total_ns,
                |row| {
                    let times =
                        [row.times.total_ns, row.self_ns, row.times.p50_ns, row.times.p99_ns];
                    let device =
                        if row.device_ns == 0 { String::new() } else { duration(row.device_ns) };
                    let cells = [row.name.clone(), count(row.times.calls)].into_iter();
                    cells.chain(times.map(duration)).chain(has_device.then_some(device)).collect()
                },
            ));
        }
        let more = domains.count() as u64;
        rows.extend((more > 0).then(|| Row::Remark(format!("and {} more domains", count(more)))));
        let columns = [
            ("", 0),
            ("Calls", 1),
            ("Total", 0),
            ("Self", 2),
            ("p50", 5),
            ("p99", 4),
            ("Device", 3),
        ];
        table("Markers", &columns[..6 + usize::from(has_device)], rows)
    }

    fn stall_table(&self, limit: usize) -> Option<Table> {
        let cells = |row: &StallRow| {
            let colon = if row.reason.is_empty() { "" } else { ": " };
            let cells = [format!("{}{colon}{}", row.kind, row.reason), count(row.count)];
            let delayed = [row.delayed_spans, row.delayed_traces].map(count);
            [cells, [row.total_ns, row.max_ns].map(duration), delayed].concat()
        };
        let columns = [
            ("", 0),
            ("Count", 1),
            ("Total", 0),
            ("Longest", 2),
            ("In spans", 4),
            ("In traces", 3),
        ];
        table("Stalls of the host", &columns, top(&self.stalls, limit, |row| row.total_ns, cells))
    }

    fn host_table(&self, limit: usize) -> Option<Table> {
        let mut rows = top(
            &self.api_calls,
            limit,
            |row| row.times.total_ns,
            |row| {
                let Times { calls, total_ns, p50_ns, p99_ns, .. } = row.times;
                let [total, p50, p99] = [total_ns, p50_ns, p99_ns].map(duration);
                vec![row.name.clone(), count(calls), total, share(total_ns, self.wall_ns), p50, p99]
            },
        );
        if self.hidden_polls > 0 {
            rows.push(Row::Remark(format!("hidden polls: {}", count(self.hidden_polls))));
        }
        let columns = [("", 0), ("Calls", 1), ("Total", 0), ("Of wall", 2), ("p50", 4), ("p99", 3)];
        table("Host API calls", &columns, rows)
    }

    /// Its index, and as much more as it takes to tell it from the others.
    fn device_label(&self, device: &DeviceRow) -> String {
        let alike = || self.devices.iter().filter(|other| other.index == device.index);
        let mut label = format!("device {}", device.index);
        if alike().any(|other| other.api != device.api) {
            label = format!("{} {label}", device.api);
        }
        if alike().any(|other| other.api == device.api && other.process != device.process) {
            label = format!("{label} of {}", device.process);
        }
        label
    }

    fn device_table(&self) -> Option<Table> {
        let rows = self.devices.iter().map(|device| {
            let name = format!("{}: {}", self.device_label(device), device.name);
            Row::Cells(vec![
                name.trim_end_matches(": ").to_owned(),
                count(device.operations),
                duration(device.busy_ns),
                share(device.busy_ns, self.wall_ns),
            ])
        });
        let busy = if self.incomplete { "Busy at least" } else { "Busy" };
        table("Devices", &[("", 0), ("Operations", 2), (busy, 0), ("Of wall", 1)], rows.collect())
    }

    fn rank_table(&self, limit: usize) -> Option<Table> {
        let cells = |row: &RankRow| {
            let name = format!("rank {}: {}", row.rank, row.process);
            let times = [row.late_ns, row.max_late_ns, row.wait_ns, row.transfer_ns].map(duration);
            [name, count(row.collectives), share(row.last, row.collectives)]
                .into_iter()
                .chain(times)
                .collect()
        };
        let mut rows = Vec::new();
        for ranks in self.ranks.chunk_by(|a, b| a.communicator == b.communicator).take(limit) {
            let mut ranks = ranks.to_vec();
            ranks.sort_by_key(|row| !row.late_ns);
            rows.push(Row::Group(format!("communicator {}", ranks[0].communicator)));
            rows.extend(top(&ranks, limit, |row| row.late_ns, cells));
        }
        let columns = [
            ("", 0),
            ("Collectives", 4),
            ("Last", 3),
            ("Late", 0),
            ("At most", 2),
            ("Waited", 1),
            ("Transfer", 1),
        ];
        table("Ranks", &columns, rows)
    }

    /// It is left out if no kernel is of a known class.
    fn class_table(&self) -> Option<Table> {
        self.kernel_classes.iter().find(|row| !["copy", "other"].contains(&&*row.class))?;
        let all_ns =
            self.kernel_classes.iter().map(|row| row.total_ns).fold(0, u64::saturating_add);
        let rows = self.kernel_classes.iter().map(|row| {
            Row::Cells(vec![
                row.class.clone(),
                count(row.calls),
                duration(row.total_ns),
                share(row.total_ns, all_ns),
            ])
        });
        table(
            "Kernels by class",
            &[("", 0), ("Calls", 2), ("Total", 0), ("Share", 1)],
            rows.collect(),
        )
    }

    fn idle_table(&self) -> Option<Table> {
        let mut rows = Vec::new();
        for (device, idle) in self.devices.iter().filter_map(|it| Some((it, it.idle?))) {
            let mut reasons = [
                ("launching too slowly", idle.launching_ns),
                ("waiting on a synchronisation", idle.sync_ns),
                ("a stall of the host", idle.stall_ns),
                ("launched work yet to start", idle.starting_ns),
                ("no work", idle.no_work_ns),
            ];
            reasons.sort_by_key(|(_, ns)| !ns);
            let all_ns = reasons.iter().map(|(_, ns)| *ns).fold(0, u64::saturating_add);
            rows.extend((all_ns > 0).then(|| Row::Group(self.device_label(device))));
            rows.extend(reasons.iter().filter(|(_, ns)| *ns > 0).map(|&(reason, ns)| {
                Row::Cells(vec![reason.to_owned(), duration(ns), share(ns, all_ns)])
            }));
        }
        table("Why devices were idle", &[("", 0), ("Total", 0), ("Of idle", 1)], rows)
    }

    fn operation_table(&self, limit: usize) -> Option<Table> {
        let totals = self.operations.iter().map(|row| row.times.total_ns);
        let all_ns = totals.fold(0, u64::saturating_add);
        let has_bytes = self.operations.iter().take(limit).any(|row| row.bytes > 0);
        let rows = top(
            &self.operations,
            limit,
            |row| row.times.total_ns,
            |row| {
                let Times { calls, total_ns, p50_ns, p99_ns, .. } = row.times;
                let [total, p50, p99] = [total_ns, p50_ns, p99_ns].map(duration);
                let name = title(&row.name, &row.operation);
                let mut cells = vec![name, count(calls), total, share(total_ns, all_ns), p50, p99];
                if has_bytes {
                    let moved = [bytes(row.bytes), bytes(row.bytes_per_second) + "/s"];
                    cells.extend(if row.bytes > 0 { moved } else { Default::default() });
                }
                cells
            },
        );
        let columns = [
            ("", 0),
            ("Calls", 1),
            ("Total", 0),
            ("Share", 3),
            ("p50", 4),
            ("p99", 5),
            ("Bytes", 6),
            ("Bandwidth", 2),
        ];
        table("Kernels and copies", &columns[..if has_bytes { 8 } else { 6 }], rows)
    }

    fn gap_table(&self) -> Option<Table> {
        let rows = self.idle_gaps.iter().map(|gap| {
            let device = self.devices.get(gap.device).map(|device| self.device_label(device));
            Row::Cells(vec![
                gap.host.as_ref().map_or("no marker".to_owned(), |host| format!("host in {host}")),
                gap.host.as_ref().map_or(String::new(), |_| share(gap.host_ns, gap.duration_ns)),
                duration(gap.duration_ns),
                duration(gap.start_ns),
                device.unwrap_or_default(),
            ])
        });
        // Work whose record was lost leaves a gap too.
        let title =
            if self.incomplete { "Longest gaps in the records" } else { "Longest idle gaps" };
        table(title, &[("", 0), ("Of gap", 3), ("Length", 0), ("At", 2), ("On", 1)], rows.collect())
    }
}
