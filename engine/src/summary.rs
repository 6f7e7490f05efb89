//! The counts of a run as a line of text, with each destination's own where they have lost spans.

use std::fmt;

use kernspan_model::{Cause, Counts};

/// What became of the spans of all processes.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// A span counts as exported if every destination has it.
    pub counts: Counts,
    /// The same for each destination alone, after its name.
    pub destinations: Vec<(String, Counts)>,
    /// Whether any process has loaded the Python package.
    pub has_python: bool,
}

impl Summary {
    /// The last line of a run. `names` begins it, unless the destinations are told apart.
    pub fn line(&self, names: &str) -> String {
        if self.is_by_destination() { self.to_string() } else { format!("{names}: {self}") }
    }

    fn is_by_destination(&self) -> bool {
        self.counts[Cause::Export] > 0 && self.destinations.len() > 1
    }

    /// What holds for all destinations.
    fn shared(&self) -> Counts {
        let mut shared = self.counts;
        shared[Cause::Export] = 0;
        shared
    }

    /// A clause for each loss of spans, each after a semicolon.
    pub(crate) fn losses(&self) -> String {
        let losers = self.destinations.iter().filter(|(_, counts)| counts[Cause::Export] > 0);
        let clauses: String = losers
            .map(|(name, it)| format!("; {} lost: they did not reach {name}", it[Cause::Export]))
            .collect();
        if clauses.is_empty() { self.counts.losses() } else { self.shared().losses() + &clauses }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_by_destination() {
            return self.counts.fmt(f);
        }
        let clause = |(name, counts): &(String, Counts)| {
            let mut text =
                format!("{name}: {} of {} spans exported", counts.exported, counts.recorded());
            if counts.folded > 0 {
                text += &format!(", {} folded", counts.folded);
            }
            if let lost @ 1.. = counts[Cause::Export] {
                text += &format!(", {lost} lost: they {}", Cause::Export.explanation());
            }
            text
        };
        f.write_str(&Vec::from_iter(self.destinations.iter().map(clause)).join("; "))?;
        match self.shared().losses() + &self.counts.anomalies() {
            rest if rest.is_empty() => Ok(()),
            rest => write!(f, "; for all of them: {}", rest.trim_start_matches("; ")),
        }
    }
}
