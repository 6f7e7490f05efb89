//! Searches that take several pages, and that go further from a moment until they have enough.

use std::cmp::Reverse;

use kernspan_model::intervals::Interval;

use super::backend::{Backend, Hit, Search};

pub const SECOND: u64 = 1_000_000_000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
/// A search costs a backend about as much as its time is long, so the time grows in these steps.
const DISTANCES: [u64; 6] = [0, 10 * SECOND, 2 * MINUTE, HOUR, 6 * HOUR, 24 * HOUR];
/// A search takes at most so many pages for each time, and one more for every 20 matches it wants.
const PAGES: usize = 8;

/// Where to look.
#[derive(Clone, Copy)]
pub enum When {
    /// The latest in this time.
    During(Interval),
    /// The latest that began before the first number, by at most the second.
    Before(u64, u64),
    /// Some that came soon after the first number, by at most the second.
    After(u64, u64),
}

#[derive(Default)]
pub struct Found {
    pub hits: Vec<Hit>,
    /// Whether more match than these.
    pub has_more: bool,
}

/// Up to `count` matches.
pub fn find(
    backend: &dyn Backend,
    search: &Search,
    when: When,
    count: usize,
) -> Result<Found, String> {
    let steps = |reach: u64| {
        let steps = DISTANCES.windows(2).take_while(move |it| it[0] < reach);
        steps.map(move |it| (it[0], it[1].min(reach)))
    };
    let times: Vec<Interval> = match when {
        When::During(time) => vec![time],
        When::Before(end, reach) => steps(reach)
            .map(|(near, far)| (end.saturating_sub(far), end.saturating_sub(near + 1)))
            .collect(),
        When::After(start, reach) => steps(reach)
            .map(|(near, far)| (start.saturating_add(near), start.saturating_add(far)))
            .collect(),
    };
    let mut found = Found::default();
    for time in times {
        let (mut next_end, mut pages) = (Some(time.1), 0..PAGES + count / 20);
        while let Some(end) = next_end.filter(|_| found.hits.len() < count)
            && pages.next().is_some()
        {
            let mut page = backend.page(search, (time.0, end), count - found.hits.len())?;
            page.hits.sort_by_key(|hit| Reverse((hit.time.0, hit.id)));
            for hit in page.hits {
                let is_new = || found.hits.iter().all(|known| known.id != hit.id);
                if hit.time.0 <= time.1 && hit.time.1 >= time.0 && is_new() {
                    found.has_more |= found.hits.len() == count;
                    found.hits.extend((found.hits.len() < count).then_some(hit));
                }
            }
            found.has_more |= page.has_gap;
            next_end = page.next_end;
        }
        found.has_more |= next_end.is_some();
    }
    Ok(found)
}
