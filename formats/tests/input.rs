//! Several files as one input, and the corrections that are made to their spans.

use std::fs;
use std::path::PathBuf;

use kernspan_formats::otlp::{MessageBuilder, Protobuf};
use kernspan_formats::read::{Input, Purpose, ReadError};
use kernspan_model::{Extras, Link, Resource, Span, Value, keys};
use kernspan_probe::SpanContext;

const NOW: u64 = 1_700_000_000_000_000_000;

/// In part `part` of one trace, where part 1 is the original.
fn context(part: u128, id: u64) -> SpanContext {
    SpanContext::new(part << 64 | 7, id, true)
}

fn span(part: u128, [id, parent]: [u64; 2], name: &'static str) -> Span {
    let (context, scope, name) = (context(part, id), "app".into(), name.into());
    Span { context, parent, scope, name, start: NOW + 1_100, end: NOW + 9_200, ..Span::default() }
}

fn synthetic(part: u128, ids: [u64; 2], name: &'static str, link: Option<SpanContext>) -> Span {
    let links = link.map(|context| Link { context, ..Link::default() }).into_iter().collect();
    Span { scope: "kernspan".into(), links, ..span(part, ids, name) }
}

/// The root of a part, whose id is 100 times the part's number.
fn root(part: u128, origin: u128) -> Span {
    let id = Value::Text(format!("{:032x}", context(origin, 0).trace_id()).into());
    let root = synthetic(part, [100 * part as u64, 0], keys::PART_ROOT, Some(context(origin, 99)));
    Span { attributes: vec![(keys::TRACE_ORIGIN.into(), id)], ..root }
}

fn encode(attribute: (&'static str, i64), spans: &[Span]) -> Vec<u8> {
    let mut builder = MessageBuilder::<Protobuf>::default();
    spans.iter().for_each(|span| _ = builder.push(span));
    let attributes = vec![(attribute.0.into(), Value::Int(attribute.1))];
    builder.finish(&Resource { attributes }, Vec::new()).bytes
}

fn file(spans: &[Span]) -> Vec<u8> {
    encode((keys::PROCESS_PID, 1), spans)
}

fn open(files: &[Vec<u8>], purpose: Purpose) -> (Input, Vec<PathBuf>, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let paths = Vec::from_iter((0..files.len()).map(|it| folder.path().join(it.to_string())));
    paths.iter().zip(files).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    (Input::open(&paths, purpose, |_| Box::new(drop)).unwrap(), paths, folder)
}

fn spans_of(input: &mut Input) -> Result<Vec<Span>, ReadError> {
    let mut all = Vec::new();
    input.read(&mut |_, spans| all.extend(spans.iter().map(|span| Span::clone(span))))?;
    Ok(all)
}

fn read(files: &[Vec<u8>], purpose: Purpose) -> Vec<Span> {
    open(files, purpose).0.run(spans_of).unwrap()
}

/// The id, parent and name of each span, all of which must be in the original trace.
fn joined(spans: &[Span]) -> Vec<(u64, u64, String)> {
    let spans = read(&[file(spans)], Purpose::Analysis);
    assert!(spans.iter().all(|span| span.context.trace == [1, 7]), "{spans:?}");
    let mut rows =
        Vec::from_iter(spans.iter().map(|it| (it.context.span, it.parent, it.name.to_string())));
    rows.sort();
    rows
}

fn rows<const N: usize>(rows: [(u64, u64, &str); N]) -> [(u64, u64, String); N] {
    rows.map(|(id, parent, name)| (id, parent, name.to_owned()))
}

#[test]
fn the_same_ids_are_a_duplicate_only_with_the_same_content() {
    let first = span(1, [1, 0], "call");
    let server = Extras { kind: 2, ..Extras::USUAL };
    let distinct = [
        first.clone(),
        span(2, [1, 0], "call"),
        span(1, [1, 0], "other"),
        Span { extras: Some(server.into()), ..first.clone() },
        Span { end: first.end + 5_000, ..first.clone() },
        Span { thread: 5, ..first.clone() },
    ];
    let from_a_backend = [
        Span { start: NOW + 1_000, end: NOW + 9_000, ..first.clone() },
        Span { attributes: vec![("added".into(), Value::Bool(true))], ..first.clone() },
    ];
    let forked = encode((keys::PROCESS_PID, 2), &distinct[..1]);
    let files = [file(&distinct), forked, file(&distinct), file(&from_a_backend)];
    assert_eq!(read(&files, Purpose::Analysis), [&distinct[..], &distinct[..1]].concat());
    assert_eq!(
        read(&files, Purpose::Copy),
        [&distinct[..], &distinct[..1], &from_a_backend].concat()
    );
}

#[test]
fn clean_files_are_read_once_and_stay_as_they_were_while_they_grow() {
    // More than are kept open.
    let spans = Vec::from_iter((1..=100).map(|id| span(1, [id, 0], "a")));
    let (mut input, paths, _folder) =
        open(&Vec::from_iter(spans.chunks(1).map(file)), Purpose::Analysis);
    assert_eq!(spans_of(&mut input).unwrap(), spans);
    for path in [&paths[0], &paths[99]] {
        fs::write(path, [fs::read(path).unwrap(), file(&[span(1, [500, 0], "b")])].concat())
            .unwrap();
    }
    assert_eq!(spans_of(&mut input).unwrap(), spans);
}

#[test]
fn a_file_that_repeats_another_adds_no_losses() {
    let lossy = |id| {
        [file(&[span(1, [id, 0], "a")]), encode(("kernspan.dropped.pool_full", 3), &[])].concat()
    };
    for (ids, lost) in [([1, 1], 3), ([1, 2], 6)] {
        let (mut input, ..) = open(&ids.map(lossy), Purpose::Analysis);
        assert_eq!(input.run(|input| input.read(&mut |_, _| {})).unwrap().dropped(), lost);
    }
}

#[test]
fn a_copy_keeps_parts_and_impossible_times() {
    let spans = [root(2, 1), Span { start: 5, ..span(2, [2, 200], "a") }];
    assert_eq!(read(&[file(&spans)], Purpose::Copy), spans);
}

#[test]
fn a_placeholder_stays_only_where_it_holds_a_trace_together() {
    let placeholder = |id| synthetic(2, [id, 200], keys::PART_PLACEHOLDER, None);
    let part = [root(2, 1), placeholder(2), span(2, [3, 2], "a"), span(2, [4, 2], "b")];
    let with = |spans: &[Span]| joined(&[&part, spans].concat());
    let (request, step) = (span(1, [1, 0], "request"), span(1, [2, 1], "step"));
    let leaves = rows([(3, 2, "a"), (4, 2, "b")]);
    assert_eq!(with(&[]), [&rows([(2, 0, "parent")])[..], &leaves].concat());
    assert_eq!(
        with(std::slice::from_ref(&request))[..2],
        rows([(1, 0, "request"), (2, 1, "parent")])
    );
    assert_eq!(
        with(&[request, step]),
        [rows([(1, 0, "request"), (2, 1, "step")]), leaves.clone()].concat()
    );
    // The parent is another SDK's, and the file that was split had no such span either.
    assert_eq!(with(&[span(1, [5, 2], "c")]), [&leaves[..], &rows([(5, 2, "c")])].concat());
    assert_eq!(joined(&part[..3]), leaves[..1]);
}

#[test]
fn a_part_is_joined_without_its_root_and_when_it_was_split_again() {
    let copy = |part, parent| synthetic(part, [1, parent], "request", Some(context(1, 1)));
    let forward_link = synthetic(1, [99, 1], keys::PART_FORWARD_LINK, Some(context(2, 200)));
    let expected = rows([(1, 0, "request"), (2, 1, "a"), (3, 1, "b")]);
    let (a, b) = (span(2, [2, 1], "a"), span(3, [3, 1], "b"));
    let early = [
        span(1, [1, 0], "request"),
        forward_link,
        copy(2, 200),
        a.clone(),
        copy(3, 300),
        b.clone(),
    ];
    assert_eq!(joined(&early), expected);

    let root_copy = synthetic(3, [200, 300], keys::PART_ROOT, Some(context(2, 200)));
    assert_eq!(
        joined(&[root(3, 2), root_copy, copy(3, 200), b, root(2, 1), copy(2, 200), a]),
        expected
    );
}

#[test]
fn other_peoples_spans_are_not_taken_for_scaffolding() {
    let bare = |ids, name| Span { scope: "".into(), ..span(1, ids, name) };
    let spans = [bare([1, 0], keys::PART_ROOT), bare([2, 1], keys::PART_PLACEHOLDER)];
    assert_eq!(read(&[file(&spans), file(&[root(2, 1)])], Purpose::Analysis), spans);
}

#[test]
fn the_links_of_a_batch_step_get_their_reasons_back() {
    let linked = |span, context| Span { links: vec![Link { context, ..Link::default() }], ..span };
    let stand_in = Span { scope: keys::BATCH_SCOPE.into(), ..span(1, [2, 1], "step") };
    let step = linked(span(2, [5, 0], "step"), context(1, 1));
    let spans =
        [step, linked(stand_in, context(2, 5)), linked(span(3, [6, 0], "other"), context(1, 1))];
    let mut found = read(&[file(&spans)], Purpose::Analysis);
    found.sort_by_key(|span| span.context.span);
    assert!(
        found[1].links[0].is_because(keys::MEMBER_LINK)
            && found[0].links[0].is_because(keys::STEP_LINK)
    );
    assert_eq!(found[2], spans[2]);
}
