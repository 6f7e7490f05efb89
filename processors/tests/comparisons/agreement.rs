//! The tail sampler, the page, `explain` and `diff`, set against each other on the same spans.

use std::collections::BTreeMap;

use kernspan_analysis::{Diff, Explanation, Overview, Question, RequestLog, Run};
use kernspan_model::{Parentage, Span};

use crate::explain::{Fault, serve};
use crate::kept::keep_slow;
use crate::simulator::{Simulator, noise};

const FAULTS: [(Fault, &str); 5] = [
    (Fault::Host, "host: tokenize"),
    (Fault::Longer, "kernel: gemm"),
    (Fault::Copy, "copy: copy H2D"),
    (Fault::More, "more_kernels: norm"),
    (Fault::LateWait, "sync: synchronize in download"),
];

/// Requests of one name and two kinds, under a client's span or under none. Halfway the short kind
/// gets faster. Gives the traces with faults, and their causes.
fn traffic(requests: u64) -> (Simulator, BTreeMap<String, String>) {
    let (mut it, mut faults) = (Simulator::default(), BTreeMap::new());
    for number in 0..requests {
        let place = (number * 10 / requests, number % (requests / 10));
        let fault = (place.0 % 2 == 1 && place.1 == requests / 20 + 1)
            .then(|| FAULTS[place.0 as usize / 2]);
        let trace = it.root("request", |it| {
            let wait = if 2 * number < requests { 3000 } else { 500 };
            it.phase("admit", |it| it.now += noise(number, 100));
            match fault {
                None if number % 10 == 4 => _ = it.phase("summarise", |it| it.now += 90_000),
                _ => {
                    it.phase("fetch", |it| it.now += wait);
                    serve(it, fault.map_or(Fault::None, |it| it.0));
                }
            }
        });
        let root = it.spans.last_mut().unwrap();
        if number % 3 == 0 {
            (root.parent, root.parentage) = (u64::MAX, Parentage::Remote);
        }
        faults.extend(fault.map(|(_, cause)| (trace, cause.to_owned())));
    }
    (it, faults)
}

fn trace_of(span: &Span) -> String {
    format!("{:032x}", span.context.trace_id())
}

fn cause(explanation: &Explanation) -> String {
    format!("{}: {}", explanation.causes[0].kind.name(), explanation.causes[0].name)
}

/// What a reader takes away, with the typical duration.
fn gist(explanation: &Explanation) -> (Option<String>, bool, u64, String) {
    (explanation.trace_id.clone(), explanation.unusual, explanation.typical_ns, cause(explanation))
}

/// Gives how many spans there were.
fn all_agree(requests: u64, explained_by_id: usize) -> usize {
    let (all, faults) = traffic(requests);
    let kept = keep_slow(&all, None);
    let slow = kept
        .spans
        .iter()
        .filter(|it| it.attribute("kernspan.kept").is_some_and(|it| it.to_string() == "slow"));
    // The sampler cannot know that a kind is common when it sees the first few.
    let (new_kind, slow): (Vec<_>, Vec<_>) = slow.partition(|root| root.duration() > 90_000_000);
    assert!(new_kind.len() <= 5, "{}", new_kind.len());
    let recorded =
        |root: &&Span| (trace_of(root), root.attribute("kernspan.slow.cause").unwrap().to_string());
    assert_eq!(BTreeMap::from_iter(slow.iter().map(recorded)), faults);

    let mut typical_durations = Vec::new();
    for file in [&all, &kept] {
        let mut log = RequestLog::default();
        file.read(&mut |resource, spans| log.add(resource, spans.iter().map(|span| &**span)))
            .unwrap();
        let pages =
            [log.finish(true), Overview::read(&mut |visit| file.read(visit), None).unwrap()];
        let first = gist(&file.ask(Question::default()).unwrap());
        for page in &pages {
            let [group] = &page.groups[..] else { panic!("there is one name") };
            let slow: u64 = page.index.causes.iter().map(|it| it.requests).sum();
            assert_eq!((group.latencies[0].calls, slow), (requests, faults.len() as u64));
            let explained = page.held.iter().filter_map(|it| it.explanation.as_deref());
            let unusual = Vec::from_iter(explained.filter(|it| it.unusual));
            let found = unusual.iter().map(|it| (it.trace_id.clone().unwrap(), cause(it)));
            assert_eq!(BTreeMap::from_iter(found), faults);

            assert_eq!(gist(page.held[0].explanation.as_ref().unwrap()), first);
            for on_page in unusual.iter().take(explained_by_id) {
                assert_eq!(gist(&file.explain(on_page.trace_id.as_ref().unwrap())), gist(on_page));
            }
            typical_durations.push(Vec::from_iter(unusual.iter().map(|it| it.typical_ns)));
        }

        let run = Run::read(&mut |visit| file.read(visit)).unwrap();
        let diff = Diff::new(&run, &run);
        assert_eq!(
            (diff.requests, diff.typical_ns),
            ([requests; 2], pages[0].groups[0].latencies[0].p50_ns)
        );
    }
    assert!(typical_durations.iter().all(|it| *it == typical_durations[0]));
    all.spans.len()
}

#[test]
fn all_tools_give_one_answer() {
    all_agree(1000, FAULTS.len());
}

/// That is more than the page's buffer holds, and several generations of the finder's.
#[test]
fn all_tools_give_one_answer_on_a_long_run() {
    let spans = all_agree(20_000, 1);
    assert!(spans > 850_000, "{spans}");
}

#[test]
fn a_request_lasts_until_its_device_work_ends_for_all_of_them() {
    let mut it = Simulator::default();
    let mut request = |kernel| {
        it.now = it.now.max(it.done[0]);
        it.root("request", |it| _ = it.op("launch", |it| it.kernel("gemm", kernel)))
    };
    (0..40).for_each(|_| _ = request(1000));
    let trace = request(5000);
    let kept = keep_slow(&it, None);
    let root = kept.spans.iter().find(|it| it.parent == 0 && trace_of(it) == trace).unwrap();
    assert_eq!(root.attribute("kernspan.slow.cause").unwrap().to_string(), "kernel: gemm");
    let expected = (Some(trace), true, 1_002_000, "kernel: gemm".to_owned());
    assert_eq!(
        [&it, &kept].map(|it| gist(&it.ask(Question::default()).unwrap())),
        [expected.clone(), expected]
    );
}
