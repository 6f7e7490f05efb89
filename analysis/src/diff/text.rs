//! A diff on a terminal.

use super::blocks::LEAST_CALLS;
use super::changes::{Calls, Change, Diff, Verdict};
use crate::text::{count, duration};
use crate::{Column, Row, Style, Table};

const COLUMNS: [(&str, u8); 8] = [
    ("", 0),
    ("Verdict", 0),
    ("A each", 2),
    ("B each", 2),
    ("Change", 0),
    ("Noise", 3),
    ("Calls a request", 4),
    ("A request", 5),
];

impl Diff {
    /// A summary, and tables of what changed, or of `all`.
    pub fn render(&self, style: &Style, all: bool) -> String {
        let (mut out, plain) = (String::new(), anstyle::Style::new());
        let number =
            |verdict| count(self.rows.iter().filter(|it| it.verdict == verdict).count() as u64);
        let changed = self.rows.iter().filter(|row| row.is_change()).count() as u64;
        let head = match changed {
            0 => "No change beyond the noise".to_owned(),
            _ => format!("{} changed", count(changed)),
        };
        let [a, b] = self.requests.map(count);
        let same = number(Verdict::Same);
        let head = format!("{head}; {same} within the noise. Requests: {a} in A, {b} in B.");
        style.paragraph(&mut out, plain.bold(), &head);
        let few = self.rows.iter().any(|row| row.verdict == Verdict::TooFew).then(|| {
            let few = number(Verdict::TooFew);
            format!("Not judged, with fewer than {LEAST_CALLS} calls: {few}. --all shows them.")
        });
        for note in few.iter().chain(&self.notes) {
            style.paragraph(&mut out, plain, &format!("- {note}"));
        }

        for (title, is_marker) in [("Markers", true), ("Kernels and copies", false)] {
            let changes = self.rows.iter().filter(|row| (row.kind == "marker") == is_marker);
            let changes: Vec<_> = changes.filter(|row| all || row.is_change()).collect();
            let (shown, rest) =
                changes.split_at(if all { changes.len() } else { style.rows.min(changes.len()) });
            let is_shared =
                |row: &Change| shown.iter().filter(|it| it.title() == row.title()).count() > 1;
            let cells =
                |row: &&Change| row.cells(is_shared(row)).into_iter().map(Into::into).collect();
            let mut rows = Vec::from_iter(shown.iter().map(cells).map(Row::Cells));
            rows.extend(
                (!rest.is_empty()).then(|| Row::Remark(format!("and {} more", rest.len()))),
            );
            if !rows.is_empty() {
                let columns = COLUMNS.map(|(title, spare)| Column { title, spare }).into();
                out.push('\n');
                Table { title: title.to_owned(), columns, rows }.render(&mut out, style);
            }
        }
        out
    }
}

impl Change {
    /// Its name, with its operation if it has one.
    pub fn title(&self) -> String {
        kernspan_model::kernel::title(&self.name, &self.operation)
    }

    fn cells(&self, with_domain: bool) -> Vec<String> {
        let verdict = match self.verdict {
            Verdict::Slower => "slower",
            Verdict::Faster => "faster",
            Verdict::MoreCalls => "more calls",
            Verdict::FewerCalls => "fewer calls",
            Verdict::Added => "added",
            Verdict::Removed => "removed",
            Verdict::Same => "same",
            Verdict::TooFew => "too few",
        };
        let each = |side: Option<Calls>| side.map_or(String::new(), |it| duration(it.each_ns));
        let [a, b] = [self.a, self.b].map(|side| {
            let calls = format!("{:.2}", side.map_or(0.0, |it| it.calls_per_request));
            calls.trim_end_matches('0').trim_end_matches('.').to_owned()
        });
        let sign = if self.per_request_ns < 0 { '-' } else { '+' };
        vec![
            if with_domain { format!("{} ({})", self.title(), self.domain) } else { self.title() },
            verdict.to_owned(),
            each(self.a),
            each(self.b),
            self.change_percent.map_or(String::new(), |percent| format!("{percent:+.1}%")),
            self.noise_percent.map_or(String::new(), |percent| format!("±{percent:.1}%")),
            if a == b { a } else { format!("{a} → {b}") },
            format!("{sign}{}", duration(self.per_request_ns.unsigned_abs())),
        ]
    }
}
