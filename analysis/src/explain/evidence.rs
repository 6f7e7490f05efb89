//! What sets a slow request apart besides its times: the one occurrence of a marker that took the time,
//! and the fields and events that differ from its peers'.

use kernspan_model::{Text, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::{Finding, against, times};
use super::breakdown::Timeline;
use super::node::{Node, Notes, Part};
use crate::baseline::fit::median;

/// A number differs if it is this factor beyond four in five of the peers'.
const FACTOR: f64 = 1.5;
const MAX_DIFFERENCES: usize = 6;
const MAX_TEXT: usize = 60;

/// The markers of a peer.
pub(super) struct PeerMarkers<'a> {
    markers: Vec<&'a Node>,
    is_folded: bool,
}

impl<'a> PeerMarkers<'a> {
    pub fn of(timeline: &Timeline<'a>, is_folded: bool) -> Self {
        let markers = timeline.spans.iter().map(|(node, _)| *node).filter(|node| node.is_marker());
        Self { markers: markers.collect(), is_folded }
    }
}

/// Where in a request one cause took its time.
pub(super) struct Site<'a> {
    /// Such as "the 4th decode", if one occurrence of a repeated span took most of it.
    pub occurrence: Option<String>,
    /// The markers that most of it is in, the outermost first.
    markers: Vec<&'a Node>,
}

impl<'a> Site<'a> {
    pub fn of(finding: &Finding, Timeline { spans, path, .. }: &Timeline<'a>) -> Self {
        let keys: FxHashSet<_> = finding.keys.iter().collect();
        let mut within = vec![0.0; spans.len()];
        for ((start, end), _, item) in path.iter().filter(|(_, key, _)| keys.contains(key)) {
            within[*item] += (end - start) as f64;
        }
        // A child comes after its parent.
        (1..spans.len()).rev().for_each(|item| within[spans[item].1] += within[item]);

        let (mut site, mut item) = (Self { occurrence: None, markers: Vec::new() }, 0);
        loop {
            let node = spans[item].0;
            site.markers.extend(node.is_marker().then_some(node));
            let children = (item + 1..spans.len()).filter(|child| spans[*child].1 == item);
            let Some(most) = children.max_by(|a, b| within[*a].total_cmp(&within[*b])) else {
                break;
            };
            let chosen = spans[most].0;
            let is_alike = |it: &usize| spans[*it].1 == item && spans[*it].0.name == chosen.name;
            let others = || (1..spans.len()).filter(is_alike).filter(|it| *it != most);
            let excess = within[most] - median(others().map(|it| within[it]));
            if excess < finding.extra / 2.0 || site.markers.len() > kernspan_probe::MAX_DEPTH {
                break;
            }
            if site.occurrence.is_none()
                && others().next().is_some()
                && !matches!(chosen.part, Part::Call(..) | Part::StandIn(_, Some(_)))
            {
                let earlier = others().filter(|it| spans[*it].0.start < chosen.start).count();
                site.occurrence = Some(format!("the {} {}", ordinal(earlier + 1), chosen.name));
            }
            item = most;
        }
        site
    }
}

fn ordinal(number: usize) -> String {
    let suffix = match (number % 100, number % 10) {
        (11..=13, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        _ => "rd",
    };
    format!("{number}{suffix}")
}

/// The fields of the markers at `sites`, and the events of the whole request, that its peers lack.
pub(super) fn differences(
    sites: &[Site<'_>],
    timeline: &Timeline<'_>,
    peers: &[&PeerMarkers<'_>],
) -> Vec<String> {
    let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
    let markers = sites.iter().flat_map(|site| &site.markers);
    for marker in markers.filter(|marker| seen.insert(marker.key())) {
        let alike = peers.iter().flat_map(|peer| &peer.markers).filter(|it| it.name == marker.name);
        let alike: Vec<_> = alike.map(|it| it.notes()).collect();
        let is_root = marker.key() == timeline.spans[0].0.key();
        let place = if is_root { String::new() } else { format!(" in {}", marker.name) };
        for (key, value) in marker.notes().iter().flat_map(|notes| &notes.fields) {
            let field = |notes: &Option<&'_ Notes>| {
                notes
                    .iter()
                    .flat_map(|it| &it.fields)
                    .find(|it| it.0 == *key)
                    .map(|it| it.1.clone())
            };
            if let Some(usual) = usual_if_other(value, &Vec::from_iter(alike.iter().map(field))) {
                found.push(format!("{key} = {}{place}, typically {usual}", shown(value)));
            }
        }
    }

    let whole: Vec<_> =
        peers.iter().filter(|peer| !peer.is_folded).map(|it| events(&it.markers)).collect();
    let mut own = Vec::from_iter(events(&PeerMarkers::of(timeline, false).markers));
    own.sort();
    for (name, number) in own.into_iter().filter(|_| !whole.is_empty()) {
        let usual =
            median(whole.iter().map(|events| events.get(name).map_or(0.0, |it| *it as f64)));
        if number as f64 >= (FACTOR * usual).max(usual + 1.0) {
            found.push(format!("the event {name} {}", against(number as f64, usual, times)));
        }
    }
    found.truncate(MAX_DIFFERENCES);
    found
}

fn events<'a>(markers: &[&'a Node]) -> FxHashMap<&'a Text, u64> {
    let mut counts = FxHashMap::default();
    for name in markers.iter().filter_map(|it| it.notes()).flat_map(|notes| &notes.events) {
        *counts.entry(name).or_default() += 1;
    }
    counts
}

/// What `others` usually have, if `value` is not like them. An id has no usual value.
fn usual_if_other(value: &Value, others: &[Option<Value>]) -> Option<String> {
    let number =
        |value: &Value| value.as_number().filter(|it| it.is_finite() && value.as_text().is_none());
    let mut numbers: Vec<_> =
        others.iter().flatten().filter_map(|it| Some((number(it)?, it))).collect();
    numbers.sort_by(|a, b| a.0.total_cmp(&b.0));
    if let Some(own) = number(value).filter(|_| 2 * numbers.len() > others.len()) {
        let [low, high] = [numbers.len() / 5, numbers.len() * 4 / 5].map(|rank| numbers[rank].0);
        let margin = |bound: f64| bound.abs() * (FACTOR - 1.0);
        // Numbers that all differ and lie close together count the requests.
        let is_serial = numbers.len() > 4
            && numbers.windows(2).all(|it| (1.0..=2.0).contains(&(it[1].0 - it[0].0)));
        let differs = own > high + margin(high) || own + margin(own) < low;
        return (differs && !is_serial).then(|| shown(numbers[numbers.len() / 2].1));
    }
    let share = |value: Option<&Value>| {
        others.iter().filter(|it| it.as_ref() == value).count() as f64 / others.len() as f64
    };
    let usual = others.iter().take(25).find(|it| share(it.as_ref()) > 0.5)?;
    (share(Some(value)) <= 0.2).then(|| usual.as_ref().map_or("absent".to_owned(), shown))
}

fn shown(value: &Value) -> String {
    let text = match value {
        Value::Float(number) if number.abs() >= 0.01 => ((number * 1e4).round() / 1e4).to_string(),
        _ => value.to_string(),
    };
    let more = if text.chars().nth(MAX_TEXT).is_some() { "…" } else { "" };
    format!("{text:.MAX_TEXT$}{more}")
}
