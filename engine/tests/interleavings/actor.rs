//! A thread that makes random calls of the probe when it is its turn, and notes what must come of them.

use std::num::NonZeroU32;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use fastrand::Rng;
use kernspan_probe::switch::Switch;
use kernspan_probe::writer::{
    self, Annotation, Keyed, Kind, Marker, Nested, OpenSpan, Selector, SiteDomain, SiteThread,
    Token,
};
use kernspan_probe::{DeviceWork, Launch, MAX_DEPTH, Name, NameSite, Value, clock, os};

/// What is known of a span as it begins. Its place among all is its name.
pub struct Begun {
    /// The id of the span that was current, or zero.
    pub parent: u64,
    /// Whether its parent is the span that was noted before it, instead.
    pub is_in_last: bool,
    /// Its own id, unless it was refused.
    pub id: Option<u64>,
    /// `None` if that may depend on the pool.
    pub has_ended: Option<bool>,
}

#[derive(Default)]
pub struct World {
    pub begun: Vec<Begun>,
    /// How many of them took the fast path.
    pub fast: usize,
    open: Vec<OpenSpan>,
    /// Work whose record has not come yet, with the span that was current.
    launched: Vec<(u64, Launch)>,
}

impl World {
    /// Notes a span under the current one, and gives its number.
    fn note(&mut self) -> usize {
        let parent = writer::current(None).map_or(0, |parent| parent.span);
        self.begun.push(Begun { parent, is_in_last: false, id: None, has_ended: None });
        self.begun.len() - 1
    }
}

pub struct Actor {
    turns: Option<Sender<u64>>,
    done: Receiver<()>,
    thread: Option<JoinHandle<()>>,
}

impl Actor {
    pub fn start(world: &Arc<Mutex<World>>) -> Self {
        let ((turns, seeds), (says_done, done), world) = (channel(), channel(), Arc::clone(world));
        let thread = std::thread::spawn(move || {
            let mut frames = Vec::new();
            for mut random in seeds.into_iter().map(Rng::with_seed) {
                let world = &mut world.lock().unwrap();
                let calls = [1, 5, 60][random.usize(..3)];
                (0..calls).for_each(|_| call(world, &mut frames, &mut random));
                says_done.send(()).unwrap();
            }
        });
        Self { turns: Some(turns), done, thread: Some(thread) }
    }

    pub fn act(&self, seed: u64) {
        self.turns.as_ref().unwrap().send(seed).unwrap();
        self.done.recv().unwrap();
    }
}

impl Drop for Actor {
    /// The thread ends with its markers open.
    fn drop(&mut self) {
        self.turns = None;
        let _ = self.thread.take().unwrap().join();
    }
}

/// A frame's token, and the number of the span that it began.
type Frame = (Token, Option<usize>);

fn with_marker<R>(number: usize, text: usize, call: impl FnOnce(&Marker<'_>) -> R) -> R {
    let name = number.to_string();
    let fields = [(Name::shared(b"text"), Value::Text(&[b'x'; 4096][..text]))];
    let marker = Marker::new(Name::shared(b"domain"), Name::inline(name.as_bytes()));
    call(&Marker { fields: &fields[..usize::from(text > 0)], ..marker })
}

fn begin(world: &mut World, text: usize) -> Frame {
    let number = world.note();
    let token = with_marker(number, text, |marker| writer::begin(marker, Kind::Guarded, 0));
    world.begun[number].id = writer::context_of(Selector::Token(token)).map(|context| context.span);
    world.begun[number].has_ended = Some(false);
    (token, Some(number))
}

/// As the SDK does: by a call site's fast path, or the shared one, or else as any marker.
fn begin_fast(world: &mut World, number: usize, is_at_site: bool) -> Frame {
    let text = number.to_string();
    let (site, domain) = (NameSite::new(), Name::shared(b"domain"));
    let name = site.fixed(&text);
    let [domain_id, name_id] = [domain, name].map(|it| NonZeroU32::new(it.id).unwrap());
    let for_sites = SiteDomain::closed();
    for_sites.open(domain_id, &Switch::new());
    let nested = Nested { domain: domain_id, name: name_id, fields: &[], ambient: 0 };
    let fast = is_at_site
        .then(|| writer::try_begin_at_site(SiteThread::current(), &for_sites, &site, || true))
        .flatten();
    let fast = fast.or_else(|| writer::try_begin_guarded(&nested));
    world.fast += usize::from(fast.is_some());
    world.begun[number].has_ended = Some(false);
    let token = fast.unwrap_or_else(|| writer::begin(&Marker::new(domain, name), Kind::Guarded, 0));
    (token, Some(number))
}

fn end(world: &mut World, (token, number): Frame) {
    writer::end_token(token);
    number.inspect(|number| world.begun[*number].has_ended = Some(true));
}

/// A time that lies clearly between the records before and after it.
fn time_apart() -> u64 {
    let wait_from = |start| while clock::monotonic_ns() < start + 3_000 {};
    wait_from(clock::monotonic_ns());
    let now = clock::monotonic_ns();
    wait_from(now);
    now
}

fn call(world: &mut World, frames: &mut Vec<Frame>, random: &mut Rng) {
    let text = [0, 0, 17, 4096][random.usize(..4)];
    let fields = [(Name::inline(b"more"), Value::Text(&[b'y'; 4096][..text]))];
    let any_open = random.choice(0..world.open.len());
    match (random.u32(..1_000), any_open, random.choice(0..frames.len())) {
        (..100, ..) => {
            let number = world.note();
            frames.push(begin_fast(world, number, random.bool()));
        }
        // Enough to cross a chunk's end, with no other call between them.
        (..105, ..) => {
            for number in Vec::from_iter((0..random.usize(..600)).map(|_| world.note())) {
                let frame = begin_fast(world, number, true);
                end(world, frame);
            }
        }
        // A nest, which may be deeper than frames are deferred.
        (..125, ..) => {
            let numbers = Vec::from_iter((0..random.usize(1..12)).map(|_| world.note()));
            numbers[1..].iter().for_each(|it| world.begun[*it].is_in_last = true);
            frames.extend(numbers.into_iter().map(|it| begin_fast(world, it, true)));
        }
        (..260, ..) => frames.push(begin(world, text)),
        (..520, _, Some(_)) => end(world, frames.pop().unwrap()),
        (..580, _, Some(any)) => end(world, frames.remove(any)),
        (..650, ..) => {
            let number = world.note();
            world.open.extend(with_marker(number, text, |marker| writer::open(marker, None)));
        }
        (..710, Some(any), _) => drop(world.open.swap_remove(any)),
        (..760, Some(any), _) => frames.push((world.open[any].enter(None), None)),
        (..790, Some(any), _) => world.open[any].annotate(Annotation::Fields(&fields)),
        (..830, _, Some(any)) => {
            let event = Annotation::Event(Name::inline(b"event"), &fields);
            assert!(writer::annotate(Selector::Token(frames[any].0), event));
        }
        (..850, ..) => {
            let (number, keyed) = (world.note(), Keyed::new(random.u64(..4)));
            world.begun[number].id =
                with_marker(number, text, |it| keyed.open(it)).map(|it| it.span);
        }
        (..870, ..) => Keyed::new(random.u64(..4)).close(),
        (..930, ..) => {
            let parent = writer::current(None).map_or(0, |parent| parent.span);
            world.launched.push((parent, Launch { thread: os::thread_id(), ns: time_apart() }));
        }
        (..998, ..) => {
            let Some(any) = random.choice(0..world.launched.len()) else { return };
            let ((parent, launch), number) = (world.launched.swap_remove(any), world.note());
            world.begun[number].parent = parent;
            let work = DeviceWork {
                launch: Some(launch),
                start_ns: launch.ns,
                end_ns: launch.ns,
                ..DeviceWork::default()
            };
            writer::device_work(&work, Name::inline(number.to_string().as_bytes()));
        }
        _ => {
            let deep: Vec<_> = (0..MAX_DEPTH + 3).map(|_| begin(world, 0)).collect();
            deep.into_iter().rev().for_each(|frame| end(world, frame));
        }
    }
}
