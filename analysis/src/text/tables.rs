//! A report as tables, which the terminal and the page both show.

use kernspan_model::kernel::title;

use super::rows::{Cell, Row, Table, choose, table, top};
use super::units::{bytes, count, duration};
use crate::{DeviceRow, IdleTime, MarkerRow, RankRow, Report, StallRow, Times};

impl Report {
    /// One line on the whole.
    #[doc(hidden)]
    pub fn headline(&self) -> String {
        let state = if self.incomplete { ", incomplete" } else { "" };
        let noun = if self.spans == 1 { "span" } else { "spans" };
        format!("Wall time {}, {} {noun}{state}", duration(self.wall_ns), count(self.spans))
    }

    /// Its tables of where the time went, with at most `limit` rows for each list. None is empty.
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
        ];
        tables.into_iter().flatten().collect()
    }

    pub(super) fn idle_tables(&self) -> impl Iterator<Item = Table> {
        self.idle_table().into_iter().chain(self.gap_table())
    }

    fn per_call_table(&self) -> Option<Table> {
        let Times { calls, total_ns, min_ns, p50_ns, p99_ns, max_ns } = self.per_call?;
        let times = [min_ns, p50_ns, total_ns / calls.max(1), p99_ns, max_ns].map(Cell::time);
        let cells =
            ["closure".to_owned().into(), Cell::count(calls)].into_iter().chain(times).collect();
        let columns =
            [("", 0), ("Calls", 0), ("Min", 1), ("p50", 0), ("Mean", 3), ("p99", 0), ("Max", 2)];
        table("Each call", &columns, vec![Row::Cells(cells)])
    }

    fn marker_table(&self, limit: usize) -> Option<Table> {
        let has_device = !self.operations.is_empty();
        let cells = |row: &MarkerRow| {
            let times = [row.times.total_ns, row.self_ns, row.times.p50_ns, row.times.p99_ns];
            let device = has_device.then(|| Cell::time(row.device_ns).if_any());
            let cells = [row.name.clone().into(), Cell::count(row.times.calls)].into_iter();
            Vec::from_iter(cells.chain(times.map(Cell::time)).chain(device))
        };
        let domains = Vec::from_iter(self.markers.chunk_by(|a, b| a.domain == b.domain));
        let greatest = |domain: &&[MarkerRow]| {
            let greater = |(a, b): (Cell, Cell)| if a.value < b.value { b } else { a };
            let merge = |a: Vec<Cell>, b: Vec<Cell>| a.into_iter().zip(b).map(greater).collect();
            domain.iter().map(cells).reduce(merge).unwrap_or_default()
        };
        let chosen = choose(&Vec::from_iter(domains.iter().map(greatest)), limit);
        let mut rows = Vec::new();
        for (domain, _) in domains.iter().zip(chosen).filter(|(_, is_chosen)| *is_chosen) {
            let name = &domain[0].domain;
            rows.push(Row::Group(if name.is_empty() { "(no domain)" } else { name }.to_owned()));
            rows.extend(top(domain, limit, |row| row.times.total_ns, cells));
        }
        let more = domains.len().saturating_sub(limit) as u64;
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
            let cells =
                [format!("{}{colon}{}", row.kind, row.reason).into(), Cell::count(row.count)];
            let delayed = [row.delayed_spans, row.delayed_traces].map(Cell::count);
            [cells, [row.total_ns, row.max_ns].map(Cell::time), delayed].concat()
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
                let [total, p50, p99] = [total_ns, p50_ns, p99_ns].map(Cell::time);
                let share = Cell::share(total_ns, self.wall_ns);
                vec![row.name.clone().into(), Cell::count(calls), total, share, p50, p99]
            },
        );
        if self.hidden_polls > 0 {
            rows.push(Row::Remark(format!("hidden polls: {}", count(self.hidden_polls))));
        }
        let columns = [("", 0), ("Calls", 1), ("Total", 0), ("Of wall", 2), ("p50", 4), ("p99", 3)];
        table("Host API calls", &columns, rows)
    }

    /// Its index, and as much more as it takes to tell it from the others.
    #[doc(hidden)]
    pub fn device_label(&self, device: &DeviceRow) -> String {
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
                name.trim_end_matches(": ").to_owned().into(),
                Cell::count(device.operations),
                Cell::time(device.busy_ns),
                Cell::share(device.busy_ns, self.wall_ns),
            ])
        });
        let busy = if self.incomplete { "Busy at least" } else { "Busy" };
        table("Devices", &[("", 0), ("Operations", 2), (busy, 0), ("Of wall", 1)], rows.collect())
    }

    fn rank_table(&self, limit: usize) -> Option<Table> {
        let cells = |row: &RankRow| {
            let name = format!("rank {}: {}", row.rank, row.process);
            let times =
                [row.late_ns, row.max_late_ns, row.wait_ns, row.transfer_ns].map(Cell::time);
            [name.into(), Cell::count(row.collectives), Cell::share(row.last, row.collectives)]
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
                row.class.clone().into(),
                Cell::count(row.calls),
                Cell::time(row.total_ns),
                Cell::share(row.total_ns, all_ns),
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
            let reasons = idle.reasons();
            let all_ns = reasons.iter().map(|(.., ns)| *ns).fold(0, u64::saturating_add);
            rows.extend((all_ns > 0).then(|| Row::Group(self.device_label(device))));
            rows.extend(reasons.iter().map(|&(reason, _, ns)| {
                Row::Cells(vec![reason.to_owned().into(), Cell::time(ns), Cell::share(ns, all_ns)])
            }));
        }
        table("Why devices were idle", &[("", 0), ("Total", 0), ("Of idle", 1)], rows)
    }

    fn operation_table(&self, limit: usize) -> Option<Table> {
        let totals = self.operations.iter().map(|row| row.times.total_ns);
        let all_ns = totals.fold(0, u64::saturating_add);
        let has_bytes = self.operations.iter().any(|row| row.bytes > 0);
        let rows = top(
            &self.operations,
            limit,
            |row| row.times.total_ns,
            |row| {
                let Times { calls, total_ns, p50_ns, p99_ns, .. } = row.times;
                let [total, p50, p99] = [total_ns, p50_ns, p99_ns].map(Cell::time);
                let name = title(&row.name, &row.operation).into();
                let share = Cell::share(total_ns, all_ns);
                let mut cells = vec![name, Cell::count(calls), total, share, p50, p99];
                if has_bytes {
                    let moved = [(row.bytes, ""), (row.bytes_per_second, "/s")]
                        .map(|(value, unit)| Cell { text: bytes(value) + unit, value });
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
            let host = gap.host.as_ref();
            Row::Cells(vec![
                host.map_or("no marker".to_owned(), |host| format!("host in {host}")).into(),
                host.map(|_| Cell::share(gap.host_ns, gap.duration_ns)).unwrap_or_default(),
                Cell::time(gap.duration_ns),
                Cell::time(gap.start_ns),
                device.unwrap_or_default().into(),
            ])
        });
        // Work whose record was lost leaves a gap too.
        let title =
            if self.incomplete { "Longest gaps in the records" } else { "Longest idle gaps" };
        table(title, &[("", 0), ("Of gap", 3), ("Length", 0), ("At", 2), ("On", 1)], rows.collect())
    }
}

impl IdleTime {
    /// Each reason that has any time, with its usual cure and that time. The largest comes first.
    #[doc(hidden)]
    pub fn reasons(&self) -> Vec<(&'static str, &'static str, u64)> {
        let mut reasons = vec![
            (
                "launching too slowly",
                "Use larger batches, fused kernels or graphs, and keep other work off that thread.",
                self.launching_ns,
            ),
            (
                "waiting on a synchronisation",
                "Launch the next work before you wait for the last.",
                self.sync_ns,
            ),
            ("a stall of the host", "The table of stalls names them.", self.stall_ns),
            (
                "launched work yet to start",
                "It waited for the driver, for another stream, or behind other work.",
                self.starting_ns,
            ),
            (
                "no work",
                "No marker was open, as when a server waits for requests.",
                self.no_work_ns,
            ),
        ];
        reasons.retain(|(.., ns)| *ns > 0);
        reasons.sort_by_key(|(.., ns)| !ns);
        reasons
    }
}
