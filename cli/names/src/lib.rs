//! The names that a program gives its markers, events and counters, wherever they are read from.
//!
//! This crate is internal and has no stable interface.

#![forbid(unsafe_code)]

pub mod binary;
pub mod lock;
pub mod trace;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kernspan_probe::printable;

/// With an allowance for each name, so that it bounds their number too.
const MAX_BYTES: usize = 64 << 20;
const BYTES_PER_NAME: usize = 64;

/// What has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A span.
    Marker,
    /// A counter.
    Counter,
    /// An event in a span.
    Event,
}

/// One of [`Names`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Name<'a> {
    kind: Kind,
    /// Empty for an event, since a trace does not keep its domain.
    domain: &'a str,
    text: &'a str,
}

impl Name<'_> {
    /// Its line in the list: three columns, which have no tab in them.
    pub fn row(&self) -> String {
        format!("{}\t{}\t{}", self.kind.word(), printable(self.domain), printable(self.text))
    }
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::Marker => "marker",
            Self::Counter => "counter",
            Self::Event => "event",
        }
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind.word(), self.text)?;
        if self.domain.is_empty() { Ok(()) } else { write!(f, " of {}", printable(self.domain)) }
    }
}

type ByDomain = BTreeMap<String, BTreeSet<String>>;

/// A sorted set of names, in bounded memory.
#[derive(Debug, Default, PartialEq)]
pub struct Names {
    by_kind: BTreeMap<Kind, ByDomain>,
    bytes: usize,
}

impl Names {
    /// Fails once the set is too large.
    pub fn add(&mut self, kind: Kind, domain: &str, text: &str) -> Result<(), String> {
        let domain = if kind == Kind::Event { "" } else { domain };
        if self.contains(Name { kind, domain, text }) {
            return Ok(());
        }
        self.bytes += BYTES_PER_NAME + domain.len() + text.len();
        if self.bytes > MAX_BYTES {
            return Err(format!("its distinct names take more than {} MiB", MAX_BYTES >> 20));
        }
        self.by_kind.entry(kind).or_default().entry(domain.into()).or_default().insert(text.into());
        Ok(())
    }

    /// By kind, then domain, then name.
    pub fn iter(&self) -> impl Iterator<Item = Name<'_>> {
        self.by_kind.iter().flat_map(|(&kind, domains)| {
            domains.iter().flat_map(move |(domain, texts)| {
                texts.iter().map(move |text| Name { kind, domain, text })
            })
        })
    }

    /// Those that `other` lacks.
    pub fn missing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Name<'a>> {
        // An event with no marker around it is a span in a trace.
        let is_span = |name: &Name<'_>| {
            let mut domains =
                other.by_kind.get(&Kind::Marker).into_iter().flat_map(ByDomain::values);
            name.kind == Kind::Event && domains.any(|texts| texts.contains(name.text))
        };
        self.iter().filter(move |name| !other.contains(*name) && !is_span(name))
    }

    fn contains(&self, name: Name<'_>) -> bool {
        let texts = self.by_kind.get(&name.kind).and_then(|domains| domains.get(name.domain));
        texts.is_some_and(|texts| texts.contains(name.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_names_end_in_an_error() {
        let mut names = Names::default();
        let mut added = (0..20_000).map(|n| names.add(Kind::Marker, "d", &format!("{n:4000}")));
        assert!(added.find_map(Result::err).unwrap().contains("64 MiB"));
    }
}
