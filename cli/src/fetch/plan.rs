//! Decides which traces to fetch, so that a request gets the answer that the hosts' files would give.
//!
//! There are three stages: the request with what it links to, what went on around it, and its *peers*,
//! the requests to compare it with. Each may fill a further share of the limit on spans.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, UNIX_EPOCH};

use kernspan_model::intervals::Interval;
use kernspan_model::{TraceId, Value, keys};
use kernspan_probe::warn;

use super::backend::{Hit, Search};
use super::leads::{self, Leads, Place, Root};
use super::search::{HOUR, MINUTE, SECOND, When};
use super::store::{CONNECTIONS, Store};

/// How many spans there may be by the end of each stage.
const MAX_SPANS: [u64; 3] = [500_000, 650_000, 1_000_000];
/// Of one request.
const MAX_STEPS: usize = 2_000;
const MAX_TOKEN_STEPS: usize = 64;
const MAX_CULPRITS: usize = 32;
/// The most devices, communicators, other hosts and so on that get searches of their own.
const MAX_SEARCHES: usize = 8;
/// Other traces that used its device while it ran, and that began just before it.
const MAX_BESIDE: usize = 200;
const JUST_BEFORE: usize = 25;

/// Peers from just before the request, on any host.
const RECENT: usize = 100;
/// Peers from its own host. Without them it would pass for its process's first request.
const ON_HOST: usize = 25;
/// Peers that a tail sampler kept in full.
const DETAILED: usize = 10;
/// If all recent peers were slow too, only earlier ones show what is typical. So many are taken at
/// each of these multiples of the time that the recent ones cover.
const EARLIER: (usize, [f64; 4]) = (20, [1.5, 2.5, 5.0, 10.0]);
/// With fewer peers before the request, later ones are taken too.
const ENOUGH: usize = 40;
/// Each step is a query. So no further peer is taken once the peers have so many, unless there are
/// fewer peers than a baseline needs.
const MAX_PEERS_STEPS: usize = 1_500;
const LEAST_PEERS: usize = 8;

/// False if the backend has no such trace. It fails only if that trace cannot be fetched.
pub fn gather(store: &mut Store<'_>, id: TraceId, name: Option<&str>) -> Result<bool, String> {
    store.max_spans = MAX_SPANS[0];
    store.load([id]);
    if leads::root(&store.parts(id), name).is_some_and(|root| wait_for_search(store, &root)) {
        // Other engines' spans may have come meanwhile.
        store.forget(store.part_ids(id));
        store.load([id]);
    }
    if store.get(id).is_none() {
        return store.failure().cloned().map_or(Ok(false), Err);
    }
    let Some(root) = leads::root(&store.parts(id), name) else { return Ok(true) };
    store.likely = Some((root.time.0.saturating_sub(2 * HOUR), root.time.1.saturating_add(HOUR)));
    let request = follow_links(store, id);
    let slow_steps = longest_token_steps(store, &request);

    store.max_spans = MAX_SPANS[1];
    let mut ranks = surroundings(store, &request, root.time);
    for (step, leads) in &slow_steps {
        store.load(leads.culprits.ranked().into_iter().take(MAX_CULPRITS));
        ranks.extend(surroundings(store, leads, step.time));
    }

    store.max_spans = MAX_SPANS[2];
    let peers = find_peers(store, &root, &request);
    if peers.iter().all(|peer| peer.id == id) && store.failure().is_none() {
        let (name, why) = (store.backend.api().kind.name, store.backend.blind_spot());
        store.remark(format!("{name} found no other request of this name within an hour. {why}"));
    }
    load_peers(store, peers);
    let mut hosts = BTreeSet::from([root.place.clone()]);
    for rank in ranks.iter().filter(|rank| hosts.insert(rank.place.clone())).take(MAX_SEARCHES) {
        let peers = store.find(&on_host(rank), When::Before(rank.time.0, HOUR), ON_HOST);
        store.load(peers.hits);
    }
    for (step, leads) in &slow_steps {
        let peers = find_peers(store, step, leads);
        store.load(peers);
    }
    Ok(true)
}

/// Waits while the request is too new for the backend's search. True if it has waited.
fn wait_for_search(store: &mut Store<'_>, root: &Root) -> bool {
    let (delay, (start, end)) = (store.backend.search_delay(), root.time);
    let age = |ns| (UNIX_EPOCH + Duration::from_nanos(ns)).elapsed().unwrap_or_default();
    // The margin is for the backend's clock, and the bound for one that is far from ours.
    let deadline = Instant::now() + (delay + delay / 3).saturating_sub(age(end));
    let (search, tick, mut has_waited) = (like(root), Duration::from_secs(1), false);
    // A backend may be set to hide less, so it is asked. But it shows a trace as soon as its start is
    // old enough, while the time around its end is still hidden.
    let is_half_hidden = || age(start) + tick > delay && age(end) < delay + tick;
    while Instant::now() < deadline
        && (is_half_hidden()
            || store.find(&search, When::During((end - 1, end)), RECENT).hits.is_empty())
        && store.failure().is_none()
    {
        if !std::mem::replace(&mut has_waited, true) {
            let name = store.backend.api().kind.name;
            warn(format_args!("waiting, since {name}'s search hides the last {delay:?}"));
        }
        std::thread::sleep(tick);
    }
    has_waited
}

/// Fetches a request's steps and culprits. Gives the leads of it and of the steps on its path.
fn follow_links(store: &mut Store<'_>, id: TraceId) -> Leads {
    let own = Leads::of(&store.parts(id));
    let (steps, mut token_steps) = (own.steps.ranked(), own.token_steps.ranked());
    token_steps.truncate(MAX_TOKEN_STEPS);
    store.load(steps.iter().take(MAX_STEPS).chain(&token_steps).copied());
    note_missing(store, "parts", store.part_ids(id));
    note_missing(store, "batch steps", steps.iter().chain(&token_steps).copied());
    let (name, orphans) = (store.backend.api().kind.name, leads::orphans(&store.parts(id)));
    if orphans > 0 {
        let why = format!("{name} may have discarded spans of a trace that was too large");
        store.note_loss(format!("spans of the request that lack their parent: {orphans}; {why}"));
    }
    let traces = Vec::from_iter([id].iter().chain(&steps).flat_map(|id| store.parts(*id)));
    let leads = Leads { sampled: own.sampled, ..Leads::of(&traces) };
    store.max_spans = MAX_SPANS[1];
    store.load(leads.culprits.ranked().into_iter().take(MAX_CULPRITS));
    leads
}

fn note_missing(store: &mut Store<'_>, what: &str, ids: impl IntoIterator<Item = TraceId>) {
    let missing = ids.into_iter().filter(|id| store.get(*id).is_none());
    let (absent, unasked): (Vec<_>, Vec<_>) = missing.partition(|id| store.is_absent(*id));
    let lacked = format!("that {} does not have", store.backend.api().kind.name);
    for (ids, why) in [(absent, &*lacked), (unasked, "that were not fetched")] {
        if !ids.is_empty() {
            store.note_loss(format!("{what} of the request {why}: {}", ids.len()));
        }
    }
}

/// `explain` goes into the longest step of a model server, if that took the extra time. Which kind of
/// step it will be is not known yet, so these are the longest with a prefill and the longest without.
fn longest_token_steps(store: &Store<'_>, request: &Leads) -> Vec<(Root, Leads)> {
    let mut longest: [Option<(Root, TraceId)>; 2] = [None, None];
    for id in request.token_steps.ranked().into_iter().take(MAX_TOKEN_STEPS) {
        let Some(root) = leads::root(&store.parts(id), None) else { continue };
        let ns = |root: &Root| root.time.1 - root.time.0;
        let known = &mut longest[usize::from(root.has_prefill)];
        if known.as_ref().is_none_or(|(known, _)| ns(&root) > ns(known)) {
            *known = Some((root, id));
        }
    }
    longest.into_iter().flatten().map(|(root, id)| (root, Leads::of(&store.parts(id)))).collect()
}

/// Fetches what no link leads to: other work on the same devices, windows, and the ranks of other
/// engines. Gives the roots of those ranks.
fn surroundings(store: &mut Store<'_>, leads: &Leads, (start, end): Interval) -> Vec<Root> {
    let mut ranks = Vec::new();
    for (communicator, unmatched) in leads.unmatched.iter().take(MAX_SEARCHES) {
        let mut attributes = vec![(keys::COMMUNICATOR, text(communicator))];
        attributes.extend(unmatched.sequence.map(|it| (keys::SEQUENCE, Value::Int(it))));
        let service = unmatched.service.clone();
        let search = Search { service, name: None, host: String::new(), attributes };
        // A number finds them even if their hosts' clocks are far apart.
        let slack = if unmatched.sequence.is_some() { 2 * MINUTE } else { end - start };
        let when = When::During((start.saturating_sub(slack), end.saturating_add(slack)));
        let hits = store.find(&search, when, MAX_BESIDE).hits;
        let ids = Vec::from_iter(hits.iter().map(|hit| hit.id));
        store.load(hits);
        ranks.extend(ids.into_iter().filter_map(|id| leads::root(&store.parts(id), None)));
    }
    for place in leads.timed.iter().take(MAX_SEARCHES) {
        let search = named(place, keys::WINDOW, vec![(keys::WINDOW_REASON, text("slow"))]);
        for when in [When::Before(end, HOUR), When::After(end, HOUR)] {
            let windows = store.find(&search, when, MAX_SEARCHES);
            store.load(windows.hits);
        }
    }
    // Those are among the matches too.
    let own_steps = leads.steps.ranked().len().min(MAX_STEPS);
    for (place, key, value) in leads.devices.iter().take(MAX_SEARCHES) {
        let search = Search { name: None, ..named(place, "", vec![(key, text(value))]) };
        let earlier = store.find(&search, When::Before(start, 10 * SECOND), JUST_BEFORE);
        let beside = store.find(&search, When::During((start, end)), MAX_BESIDE + own_steps);
        store.load(earlier.hits.into_iter().chain(beside.hits.into_iter().rev()));
        if beside.has_more || store.is_full() {
            store.note_loss("only some of the other work on its device was fetched".to_owned());
        }
    }
    ranks
}

/// Those that matter most come first.
fn find_peers(store: &mut Store<'_>, root: &Root, leads: &Leads) -> Vec<Hit> {
    let (search, (start, end)) = (like(root), root.time);
    let mut detailed = Vec::new();
    for (service, name) in leads.sampled.iter().take(MAX_SEARCHES) {
        let place = Place { service: service.clone(), host: String::new() };
        let search = named(&place, name, vec![(keys::KEPT, text("baseline"))]);
        detailed.extend(store.find(&search, When::Before(start, 24 * HOUR), DETAILED).hits);
    }
    let mut recent = store.find(&search, When::Before(start, HOUR), RECENT).hits;
    let own = store.find(&on_host(root), When::Before(start, HOUR), ON_HOST).hits;
    if let Some(oldest) = recent.get(RECENT - 1).map(|hit| hit.time.0) {
        for multiple in EARLIER.1 {
            let back = (start.saturating_sub(oldest) as f64 * multiple) as u64;
            let when = When::Before(start.saturating_sub(back), HOUR.saturating_sub(back));
            let earlier = store.find(&search, when, EARLIER.0).hits;
            if earlier.is_empty() {
                break;
            }
            recent.extend(earlier);
        }
    } else if recent.len() < ENOUGH {
        recent.extend(store.find(&search, When::During((start, end)), ENOUGH).hits);
        recent.extend(store.find(&search, When::After(end, HOUR), ENOUGH).hits);
    }
    // The first few of each list, in case there is no room for more.
    let mut lists = [detailed, own, recent].map(Vec::into_iter);
    let firsts = Vec::from_iter(lists.iter_mut().flat_map(|list| list.take(3)));
    firsts.into_iter().chain(lists.into_iter().flatten()).collect()
}

/// A peer that lacked parts or steps would mislead, so it is taken whole or not at all.
fn load_peers(store: &mut Store<'_>, peers: Vec<Hit>) {
    let (mut peers, mut all_steps, mut taken) = (peers.into_iter(), BTreeSet::new(), 0);
    // A peer may turn out to be a part of the request itself.
    let (earlier, mut has_room, mut has_all) = (store.ids(), true, true);
    while has_room && peers.len() > 0 {
        let mut seen = BTreeSet::new();
        let new = peers.by_ref().filter(|it| store.get(it.id).is_none() && seen.insert(it.id));
        let new = Vec::from_iter(new.take(CONNECTIONS));
        let ids = Vec::from_iter(new.iter().map(|peer| peer.id));
        store.load(new);
        for id in ids {
            let steps = Leads::of(&store.parts(id)).steps.ranked();
            let may_have_steps = all_steps.len() < MAX_PEERS_STEPS || taken < LEAST_PEERS;
            if may_have_steps && steps.len() <= MAX_STEPS {
                all_steps.extend(steps.iter().copied());
                store.load(steps.iter().copied());
            }
            let is_unasked = |id: &TraceId| store.get(*id).is_none() && !store.is_absent(*id);
            if store.part_ids(id).iter().chain(&steps).any(is_unasked) {
                has_room &= may_have_steps && !store.is_full();
                has_all = false;
                store.forget(store.part_ids(id).difference(&earlier).copied());
            } else {
                taken += 1;
            }
        }
    }
    if !has_all && store.failure().is_none() {
        store.remark(format!(
            "Requests of this name are large, so only {taken} others were fetched."
        ));
    }
}

fn text(text: &str) -> Value {
    Value::Text(text.to_owned().into())
}

fn named(place: &Place, name: &str, attributes: Vec<(&'static str, Value)>) -> Search {
    let Place { service, host } = place.clone();
    Search { service, name: Some(name.to_owned()), host, attributes }
}

fn on_host(root: &Root) -> Search {
    named(&root.place, &root.name, Vec::new())
}

fn like(root: &Root) -> Search {
    Search { host: String::new(), ..on_host(root) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::api::Api;
    use super::super::backend::{Backend, Page};
    use super::super::tempo::KIND;
    use super::super::trace::Trace;
    use super::*;

    const PART_SPANS: u64 = 5_000;

    /// It has 100 requests, each of which is split into so many parts.
    struct Split(Api, u64);

    impl Backend for Split {
        fn api(&self) -> &Api {
            &self.0
        }

        fn trace(&self, id: TraceId, _: Option<Interval>) -> Result<Option<Trace>, String> {
            let ([part, request], start) = (id, HOUR + id[1] * SECOND);
            let span = json!({
                "traceId": kernspan_model::hex(id), "spanId": "0000000000000001", "name": "request",
                "startTimeUnixNano": start, "endTimeUnixNano": start + 1,
            });
            let answer = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]});
            let (mut traces, _) = Trace::read_all(answer.to_string().as_bytes())?;
            let parts = Vec::from_iter((part + 1 < self.1).then_some([part + 1, request]));
            Ok(traces.pop().map(|trace| Trace { spans: PART_SPANS, parts, ..trace }))
        }

        fn page(&self, _: &Search, _: Interval, _: usize) -> Result<Page, String> {
            let hit = |it| Hit { time: (HOUR + it * SECOND, HOUR + it * SECOND), ..[0, it].into() };
            Ok(Page { hits: (1..=100).map(hit).collect(), ..Page::default() })
        }

        fn search_delay(&self) -> Duration {
            Duration::ZERO
        }

        fn blind_spot(&self) -> &'static str {
            ""
        }
    }

    /// The traces that are fetched for the last request, and the notes.
    fn gather_split(parts: u64) -> (BTreeSet<TraceId>, Vec<String>) {
        let client = kernspan_pipeline::query_client("", "127.0.0.1", 1, &[]).unwrap();
        let backend = Split(Api::new(&KIND, client), parts);
        let mut store = Store::new(&backend, Box::new(drop));
        assert_eq!(gather(&mut store, [0, 100], None), Ok(true));
        assert!(store.size().1 <= MAX_SPANS[2]);
        (store.ids(), store.finish().0)
    }

    #[test]
    fn large_peers_are_taken_whole_or_not_at_all() {
        let (ids, notes) = gather_split(10);
        let requests = BTreeSet::from_iter(ids.iter().map(|id| id[1]));
        assert_eq!((requests, ids.len()), ((84..=100).collect(), 170));
        assert_eq!(notes, ["Requests of this name are large, so only 16 others were fetched."]);
    }

    #[test]
    fn an_endless_trace_is_fetched_in_part_and_that_is_said() {
        let (ids, notes) = gather_split(u64::MAX);
        assert_eq!(ids.len() as u64 * PART_SPANS, MAX_SPANS[0]);
        assert_eq!(notes[0], "Incomplete: parts of the request that were not fetched: 1.");
    }
}
