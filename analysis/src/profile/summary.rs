//! Turns the sums into a [`Report`].

use std::collections::BTreeMap;

use kernspan_model::kernel::KernelClass;
use kernspan_model::{CallKind, Cause, Counts};
use rustc_hash::FxHashMap;

use super::rows::Rows;
use super::{Defects, Profiler};
use crate::text::count;
use crate::{CallRow, ClassRow, Gap, MarkerRow, OperationRow, Report};

impl Profiler {
    /// The report of all that was added. Polls are left out of it unless `shows_polls`.
    pub fn report(&mut self, shows_polls: bool) -> Report {
        self.devices.update_gaps();
        let (mut markers, gaps) = (self.markers.clone(), self.devices.gaps.clone());
        let has_strays = self.tree.settle_all(&mut markers.all, |it| self.devices.show(it));
        self.recent_calls.iter().flatten().for_each(|call| self.devices.show(*call));

        let (order, mut devices): (Vec<_>, Vec<_>) = self.devices.rows().into_iter().unzip();
        let idle_gaps = self.devices.gaps.closed().map(|gap| {
            let host = gap.host();
            Gap {
                device: order.iter().position(|index| *index == gap.device).unwrap_or_default(),
                start_ns: gap.time.0 - self.first_start,
                duration_ns: gap.len(),
                host: host.map(|((is_call, row), _)| {
                    let rows = if is_call { &self.calls } else { &self.markers };
                    rows.all[row as usize].name.to_string()
                }),
                host_ns: host.map_or(0, |(_, ns)| ns),
            }
        });
        let idle_gaps = idle_gaps.collect();
        // They will be shown the same spans again.
        self.devices.gaps = gaps;

        let mut api_calls = call_rows(self.calls.clone());
        let polls =
            api_calls.extract_if(.., |row| !shows_polls && row.kind == CallKind::Poll.name());
        let hidden_polls = polls.map(|row| row.times.calls).fold(0, u64::saturating_add);

        let mut notes = losses(&self.counts, &self.defects, self.launches.missing());
        let incomplete = !notes.is_empty();
        let wall_ns = self.last_end.saturating_sub(self.first_start);
        // Work whose record is missing would seem to be idle time.
        for (index, device) in order.iter().zip(&mut devices).filter(|_| !incomplete) {
            let idle_ns = wall_ns.saturating_sub(device.busy_ns);
            device.idle = self.idle.of(*index, (self.first_start, self.last_end), idle_ns);
        }
        let operations = operation_rows(self.operations.clone());
        let unfinished = format!("markers that never ended: {}", count(self.defects.unfinished));
        let strays = format!(
            "some parents were not within {} spans of their children, so self and device times may be off",
            count(self.window as u64)
        );
        let estimate = "device work came far out of order, so busy times and gaps are estimates";
        let remarks = [
            (self.defects.unfinished > 0, &*unfinished),
            (has_strays, &strays),
            (self.devices.is_estimate, estimate),
        ];
        notes.extend(remarks.into_iter().filter(|(holds, _)| *holds).map(|it| it.1.to_owned()));

        Report {
            wall_ns,
            spans: self.spans,
            incomplete,
            notes,
            per_call: None,
            markers: marker_rows(markers),
            api_calls,
            hidden_polls,
            devices,
            kernel_classes: class_rows(&operations),
            operations,
            ranks: self.ranks.rows(),
            idle_gaps,
            stalls: self.stalls.rows(),
        }
    }
}

fn losses(counts: &Counts, defects: &Defects, missing_work: u64) -> Vec<String> {
    let dropped =
        Cause::ALL.map(|cause| (format!("spans that {}", cause.explanation()), counts[cause]));
    let seen = [
        ("places where the records are cut short or overwritten", counts.damage()),
        ("spans that rotation or another program took out of the file", counts.removed()),
        ("launches with no record of their device work", missing_work),
        ("device operations whose marker is unknown", defects.orphans),
        ("spans left out for impossible times", defects.impossible_times),
        ("spans that were folded into their parents", defects.folded),
    ];
    let all = dropped.into_iter().chain(seen.map(|(what, number)| (what.to_owned(), number)));
    all.filter(|(_, number)| *number > 0)
        .map(|(what, it)| format!("{what}: {}", count(it)))
        .collect()
}

fn marker_rows(rows: Rows) -> Vec<MarkerRow> {
    let mut rows = rows.sorted();
    let mut ranks = FxHashMap::default();
    for (rank, row) in rows.iter().enumerate() {
        ranks.entry(row.group.clone()).or_insert(rank);
    }
    rows.sort_by_cached_key(|row| ranks[&row.group]);
    let rows = rows.into_iter().map(|row| MarkerRow {
        times: row.durations.times(),
        self_ns: row.durations.total().saturating_sub(row.in_children),
        device_ns: row.device,
        domain: row.group.into(),
        name: row.name.into(),
    });
    rows.collect()
}

fn call_rows(rows: Rows) -> Vec<CallRow> {
    let rows = rows.sorted().into_iter();
    rows.map(|row| CallRow {
        times: row.durations.times(),
        kind: row.group.into(),
        name: row.name.into(),
    })
    .collect()
}

/// Graphs and steps hold kernels of many classes, and are left out.
fn class_rows(operations: &[OperationRow]) -> Vec<ClassRow> {
    let mut classes = BTreeMap::<KernelClass, [u64; 2]>::new();
    for row in operations {
        let class = match &*row.op {
            "kernel" => KernelClass::of(&row.name, &row.operation),
            "copy" | "fill" => KernelClass::Copy,
            _ => continue,
        };
        let [calls, ns] = classes.entry(class).or_default();
        (*calls, *ns) =
            (calls.saturating_add(row.times.calls), ns.saturating_add(row.times.total_ns));
    }
    let rows = classes.into_iter().map(|(class, [calls, total_ns])| ClassRow {
        class: class.name().into(),
        calls,
        total_ns,
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| !row.total_ns);
    rows
}

fn operation_rows(rows: Rows) -> Vec<OperationRow> {
    let rows = rows.sorted().into_iter().map(|row| {
        let rate =
            (u128::from(row.bytes) * 1_000_000_000).checked_div(row.durations.total().into());
        OperationRow {
            times: row.durations.times(),
            bytes: row.bytes,
            bytes_per_second: rate.unwrap_or(0).try_into().unwrap_or(u64::MAX),
            op: row.group.into(),
            operation: row.operation.into(),
            name: row.name.into(),
        }
    });
    rows.collect()
}
