//! An explanation in words, and on a terminal.

use anstyle::AnsiColor;
use kernspan_model::intervals::overlap;
use kernspan_model::request::Failure;
use kernspan_probe::printable;
use unicode_width::UnicodeWidthStr;

use super::explanation::{Cause, Explanation};
use crate::Style;
use crate::text::{count, cut, duration};

/// So many causes have a row in the waterfall.
const DRAWN_CAUSES: usize = 3;
const SHOWN_FRAMES: usize = 12;
const LABEL_WIDTH: usize = 26;
const FIGURE_WIDTH: usize = 9;

impl Cause {
    /// Its kind and name as a phrase.
    pub fn title(&self) -> String {
        format!("{}: {}", self.kind.title, self.name)
    }
}

fn in_words(failure: &Failure) -> String {
    let (span, text) = (&failure.span, failure.text());
    match (&failure.message, failure.is_fatal) {
        (None, _) => format!("It never ended: it was {text}."),
        (_, true) => format!("It failed in {span}: {text}"),
        (_, false) => format!("It went on after an error in {span}: {text}"),
    }
}

impl Explanation {
    /// How it stands among the others, in a sentence.
    pub fn verdict(&self) -> String {
        let (typical, others) = (duration(self.typical_ns), count(self.compared_with));
        let sizes = Vec::from_iter(self.sizes.iter().copied().map(count)).join(" and ");
        let basis = match (&self.trace_id, &*sizes) {
            (None, _) => format!("The same work typically takes {typical}"),
            (_, "") => format!("The typical one of {others} others takes {typical}"),
            _ => format!("By {others} others, one of size {sizes} typically takes {typical}"),
        };
        let extra = duration(self.extra_ns.unsigned_abs());
        let ratio = self.duration_ns as f64 / self.typical_ns.max(1) as f64;
        if let Some((wait, ns)) = self.wait {
            let usual = duration(ns.saturating_sub(self.extra_ns.unsigned_abs()));
            let ns = duration(ns);
            return format!("Its {wait} was {ns}. That is {extra} more than the typical {usual}.");
        }
        match (self.compared_with, self.unusual, self.causes.is_empty()) {
            (0, ..) => "There is nothing like it in the file to compare it with.".to_owned(),
            (_, true, _) if self.typical_ns == 0 => {
                "None of the usual work was begun in it.".to_owned()
            }
            (_, true, _) => format!("{basis}. This is {extra} more, {ratio:.1} times as long."),
            (_, false, true) => format!("It is not unusual. {basis}."),
            (_, false, false) => {
                let [low, high] = [self.usual_ns.0, self.usual_ns.1].map(duration);
                format!(
                    "It is not unusual. {basis}. This is {extra} more, which is within the usual spread ({low} to {high})."
                )
            }
        }
    }

    /// The fields and events that differ, and then the notes.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let differences = Some(self.differences.join("; ")).filter(|it| !it.is_empty());
        let differences = differences.map(|it| format!("Unlike the typical one, it has {it}."));
        differences.into_iter().chain(self.notes.iter().cloned())
    }

    /// Those that do not round to 0%.
    pub fn visible_causes(&self) -> impl Iterator<Item = &Cause> {
        self.causes.iter().filter(|cause| cause.extra_ns >= self.extra_ns.unsigned_abs() / 200)
    }

    /// Any failure, the verdict, the causes, a waterfall and the notes.
    pub fn render(&self, style: &Style) -> String {
        let (mut out, plain) = (String::new(), anstyle::Style::new());
        let length = duration(self.duration_ns);
        let head = match &self.trace_id {
            Some(trace) => format!("{} took {length}, in trace {trace}", self.name),
            None => format!("{length} of {}", self.name),
        };
        style.paragraph(&mut out, plain.bold(), &head);
        if let Some(failure) = &self.failure {
            let look = if failure.is_fatal { AnsiColor::Red.on_default().bold() } else { plain };
            style.paragraph(&mut out, look, &in_words(failure));
        }
        style.paragraph(&mut out, plain, &self.verdict());

        for (index, cause) in self.visible_causes().enumerate() {
            let percent = 100.0 * cause.extra_ns as f64 / self.extra_ns as f64;
            let extra = format!("+{}", duration(cause.extra_ns));
            let figures = format!("{:>2}. {extra:>FIGURE_WIDTH$} {percent:>3.0}%  ", index + 1);
            let inner =
                Style { width: style.width.saturating_sub(figures.width()).max(20), ..*style };
            let look = if index == 0 && self.unusual {
                AnsiColor::Yellow.on_default().bold()
            } else {
                plain
            };
            let mut text = String::new();
            inner.paragraph(&mut text, look, &cause.title());
            inner.paragraph(&mut text, plain.dimmed(), &cause.evidence);
            if index == 0 && self.unusual {
                inner.paragraph(&mut text, plain, &format!("Hint: {}", cause.kind.hint()));
                for frame in cause.stack().take(SHOWN_FRAMES) {
                    let frame = printable(&format!("  {frame}"));
                    inner.line(&mut text, plain.dimmed(), &cut(&frame, inner.width));
                }
            }
            out.push_str(if index == 0 { "\n" } else { "" });
            for (number, line) in text.lines().enumerate() {
                let lead = if number == 0 { figures.clone() } else { " ".repeat(figures.width()) };
                out.push_str(&format!("{lead}{line}\n"));
            }
        }
        out.push('\n');
        self.draw(&mut out, style);
        out.extend(self.remarks().next().map(|_| '\n'));
        self.remarks().for_each(|note| style.paragraph(&mut out, plain, &note));
        out
    }

    fn draw(&self, out: &mut String, style: &Style) {
        let plain = anstyle::Style::new();
        let label_width = LABEL_WIDTH.min(style.width / 3);
        let cells = style.width.min(120).saturating_sub(label_width + FIGURE_WIDTH + 4).max(4);
        let whole = self.duration_ns.max(self.typical_ns).max(1);
        let mut row = |look, label: &str, times: &[(u64, u64)], figure: String| {
            let edge = |cell: usize| (u128::from(whole) * cell as u128 / cells as u128) as u64;
            let shade = |cell: usize| {
                let bounds = (edge(cell), edge(cell + 1));
                match times.iter().map(|time| overlap(*time, bounds)).sum::<u64>() {
                    0 => ' ',
                    filled if filled > (bounds.1 - bounds.0) / 2 => '█',
                    _ => '░',
                }
            };
            let label = printable(label);
            let label = cut(&label, label_width);
            let padding = " ".repeat(label_width.saturating_sub(label.width()));
            let bar: String = (0..cells).map(shade).collect();
            style.line(out, look, &format!("{label}{padding} │{bar}│ {figure:>FIGURE_WIDTH$}"));
        };
        if self.compared_with > 0 {
            row(plain.dimmed(), "typical", &[(0, self.typical_ns)], duration(self.typical_ns));
        }
        row(plain, &self.name, &[(0, self.duration_ns)], duration(self.duration_ns));
        for track in &self.waterfall {
            row(plain, &format!("  {}", track.label), &track.times, duration(track.total_ns));
        }
        let causes = self.visible_causes().zip(1..).take(DRAWN_CAUSES);
        for (cause, number) in causes.filter(|(cause, _)| !cause.times.is_empty()) {
            let (label, extra) = (format!("{number}. {}", cause.name), duration(cause.extra_ns));
            row(AnsiColor::Yellow.on_default(), &label, &cause.times, format!("+{extra}"));
        }
    }
}
