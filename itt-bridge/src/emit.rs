//! Emits markers as ITT tasks, through Intel's ittnotify, to the collector that the environment
//! names, such as VTune's.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use ittapi_sys as itt;
use kernspan_probe::writer::{self, Annotation};
use kernspan_probe::{Field, Name, TextMap, Value, dynamic, number_key, with_nul};

use crate::COLLECTOR_VARIABLE;
use crate::collector::chain;

/// Whether a collector other than ours is loaded, alone or behind ours. Ours gets the SDK's markers directly.
pub fn is_active() -> bool {
    *COLLECTOR.get_or_init(find_collector)
}

static COLLECTOR: OnceLock<bool> = OnceLock::new();

fn find_collector() -> bool {
    unsafe extern "C" {
        /// Starts ittnotify, and says how that went.
        safe fn __itt_get_collection_state() -> u32;
    }
    const INIT_SUCCESSFUL: u32 = 4;
    // Started with no collector, ittnotify stays off for good: also for the program's own calls,
    // which `init()` may yet want to collect.
    let named = match std::env::var_os(COLLECTOR_VARIABLE) {
        Some(_) if chain::named_by_launcher().is_some() => true,
        Some(path) => !path.is_empty() && !dynamic::is_our_collector(&path),
        None => std::env::var_os("INTEL_ITTNOTIFY_GROUPS").is_some(),
    };
    named && __itt_get_collection_state() == INIT_SUCCESSFUL
}

/// Calls through one of ittnotify's pointers, if the collector has filled it. Ours may be in front
/// of it, and must not record the marker a second time.
macro_rules! call {
    ($pointer:ident($($argument:expr),*)) => {
        writer::suppressed(|| {
        // SAFETY: the pointers are final once `is_active` has been true. Domains and handles come
        // from the collector, and other pointers are to values that outlive the call.
        unsafe { itt::$pointer.map(|function| function($($argument),*)) }
        })
    };
}

/// The collector's handles of one kind.
struct Handles<T> {
    by_id: [AtomicPtr<T>; 4096],
    by_text: TextMap<AtomicPtr<T>>,
}

impl<T> Handles<T> {
    const fn new() -> Self {
        Self { by_id: [const { AtomicPtr::new(ptr::null_mut()) }; 4096], by_text: TextMap::new() }
    }

    fn get(&self, name: Name<'_>, create: impl Fn(&CStr) -> Option<*mut T>) -> *mut T {
        let cached = self.by_id.get(name.id as usize).filter(|_| name.id != 0);
        if let Some(handle) = cached.and_then(|cached| NonNull::new(cached.load(Acquire))) {
            return handle.as_ptr();
        }
        let create = |text: &CStr| create(text).unwrap_or(ptr::null_mut());
        let handle = match self.by_text.get_or_insert(name.text, |text| create(text).into()) {
            Some(handle) => handle.load(Relaxed),
            // A collector never frees a handle, so endless names must not reach it.
            None => create(c"(too many ITT names)"),
        };
        cached.inspect(|cached| cached.store(handle, Release));
        handle
    }
}

fn string(name: Name<'_>) -> *mut itt::__itt_string_handle {
    static STRINGS: Handles<itt::__itt_string_handle> = Handles::new();
    STRINGS.get(name, |text| call!(__itt_string_handle_create_ptr__3_0(text.as_ptr())))
}

/// `None` if the collector has switched the domain off.
fn enabled_domain(name: Name<'_>) -> Option<NonNull<itt::__itt_domain>> {
    static DOMAINS: Handles<itt::__itt_domain> = Handles::new();
    let domain = DOMAINS.get(name, |text| call!(__itt_domain_create_ptr__3_0(text.as_ptr())));
    // SAFETY: the collector keeps its domains, and may change their flags at any time.
    NonNull::new(domain).filter(|_| unsafe { (&raw const (*domain).flags).read_volatile() } != 0)
}

const NULL_ID: itt::__itt_id = itt::__itt_id { d1: 0, d2: 0, d3: 0 };

/// Hands out numbers in blocks, so that threads do not contend for each task.
fn next_number() -> u64 {
    const BLOCK: u64 = 1 << 16;
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(BLOCK);
    thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });
    let mut number = NEXT.get();
    if number.is_multiple_of(BLOCK) {
        number = NEXT_BLOCK.fetch_add(BLOCK, Relaxed);
    }
    NEXT.set(number + 1);
    number
}

/// An ITT task, which ends when dropped. An `OVERLAPPED` one may do so on any thread.
#[derive(Debug)]
pub struct Task<const OVERLAPPED: bool> {
    domain: NonNull<itt::__itt_domain>,
    name: *mut itt::__itt_string_handle,
    number: u64,
}

// SAFETY: ITT lets any thread describe and end an overlapped task.
unsafe impl Send for Task<true> {}
// SAFETY: as above.
unsafe impl Sync for Task<true> {}

impl<const OVERLAPPED: bool> Task<OVERLAPPED> {
    /// Begins a task, if a collector wants it.
    pub fn begin(domain: Name<'_>, name: Name<'_>, fields: &[Field<'_>]) -> Option<Self> {
        let domain = is_active().then(|| enabled_domain(domain))??;
        let task = Self::start(domain, string(name));
        task.add_metadata(fields);
        Some(task)
    }

    /// Begins a scoped task of the same name on this thread.
    pub fn scoped(&self) -> Task<false> {
        Task::start(self.domain, self.name)
    }

    fn start(domain: NonNull<itt::__itt_domain>, name: *mut itt::__itt_string_handle) -> Self {
        let task = Self { domain, name, number: next_number() };
        let (domain, id) = (domain.as_ptr(), task.id());
        call!(__itt_id_create_ptr__3_0(domain, id));
        if OVERLAPPED {
            call!(__itt_task_begin_overlapped_ptr__3_0(domain, id, NULL_ID, name));
        } else {
            call!(__itt_task_begin_ptr__3_0(domain, id, NULL_ID, name));
        }
        task
    }

    /// Even scoped tasks have an id, so that metadata finds them when they are not innermost.
    fn id(&self) -> itt::__itt_id {
        itt::__itt_id { d1: (&raw const COLLECTOR) as u64, d2: self.number, d3: 0 }
    }

    /// ITT has no error status, so a failure becomes metadata, as fields do.
    pub fn annotate(&self, annotation: Annotation<'_>) {
        match annotation {
            Annotation::Fields(fields) => self.add_metadata(fields),
            Annotation::Event(name, _) => mark_in(self.domain, name),
            Annotation::Link(..) | Annotation::Amendment(_) => {}
            Annotation::Failure(message) => {
                self.add_metadata(&[(Name::inline(b"error"), Value::Text(message))])
            }
        }
    }

    fn add_metadata(&self, fields: &[Field<'_>]) {
        let (domain, id) = (self.domain.as_ptr(), self.id());
        // unitrace gives metadata to the thread's innermost scoped task, whatever its id.
        let _innermost = (OVERLAPPED && !fields.is_empty()).then(|| self.scoped());
        for (key, value) in fields {
            let key = string(*key);
            let (kind, bits) = match *value {
                Value::Absent => continue,
                Value::Bool(flag) => (itt::__itt_metadata_type___itt_metadata_u64, flag.into()),
                Value::Uint(number) => (itt::__itt_metadata_type___itt_metadata_u64, number),
                Value::Int(number) => (itt::__itt_metadata_type___itt_metadata_s64, number as u64),
                Value::Float(number) => {
                    (itt::__itt_metadata_type___itt_metadata_double, number.to_bits())
                }
                Value::Text(text) => {
                    self.add_text(key, text);
                    continue;
                }
                list => {
                    self.add_text(key, list_as_text(list).as_bytes());
                    continue;
                }
            };
            call!(__itt_metadata_add_ptr__3_0(
                domain,
                id,
                key,
                kind,
                1,
                (&raw const bits).cast::<c_void>().cast_mut()
            ));
        }
    }

    fn add_text(&self, key: *mut itt::__itt_string_handle, text: &[u8]) {
        let (domain, id) = (self.domain.as_ptr(), self.id());
        // Collectors may read up to a NUL whatever the length says.
        with_nul(text, |text| {
            let (data, len) = (text.as_ptr(), text.count_bytes());
            call!(__itt_metadata_str_add_ptr__3_0(domain, id, key, data, len));
        });
    }
}

/// ITT has lists of numbers only, and a long one overruns a buffer in Intel's reference collector.
#[cold]
fn list_as_text(list: Value<'_>) -> String {
    let items = list.items().into_iter().flatten().map(|item| match item {
        Some(Value::Bool(flag)) => flag.to_string(),
        Some(Value::Int(number)) => number.to_string(),
        Some(Value::Uint(number)) => number.to_string(),
        Some(Value::Float(number)) => format!("{number:?}"),
        Some(Value::Text(text)) => format!("{:?}", String::from_utf8_lossy(text)),
        _ => "null".to_owned(),
    });
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

impl<const OVERLAPPED: bool> Drop for Task<OVERLAPPED> {
    fn drop(&mut self) {
        let (domain, id) = (self.domain.as_ptr(), self.id());
        if OVERLAPPED {
            call!(__itt_task_end_overlapped_ptr__3_0(domain, id));
        } else {
            call!(__itt_task_end_ptr__3_0(domain));
        }
        call!(__itt_id_destroy_ptr__3_0(domain, id));
    }
}

/// Marks an instant on this thread, if a collector wants it.
pub fn mark(domain: Name<'_>, name: Name<'_>) {
    if let Some(domain) = is_active().then(|| enabled_domain(domain)).flatten() {
        mark_in(domain, name);
    }
}

fn mark_in(domain: NonNull<itt::__itt_domain>, name: Name<'_>) {
    let (name, scope) = (string(name), itt::__itt_scope___itt_scope_track);
    call!(__itt_marker_ptr__3_0(domain.as_ptr(), NULL_ID, name, scope));
}

/// Sets a counter, if a collector wants it.
pub fn sample(domain: Name<'_>, name: Name<'_>, value: Value<'_>) {
    static COUNTERS: TextMap<AtomicPtr<itt::___itt_counter>> = TextMap::new();
    let Some(domain) = is_active().then(|| enabled_domain(domain)).flatten() else { return };
    let (kind, bits) = match value {
        Value::Uint(number) => (itt::__itt_metadata_type___itt_metadata_u64, number),
        Value::Int(number) => (itt::__itt_metadata_type___itt_metadata_s64, number as u64),
        Value::Float(number) => (itt::__itt_metadata_type___itt_metadata_double, number.to_bits()),
        _ => return,
    };
    let (domain, name) = (domain.as_ptr(), string(name));
    let key = number_key([domain.addr() as u64, name.addr() as u64, kind.into()]);
    let counter = COUNTERS.get_or_insert(&key, |_| {
        // SAFETY: the handle is null or the collector's, which keeps it.
        let text = unsafe { name.as_ref() }.map(|name| name.strA);
        let create = |text| call!(__itt_counter_create_v3_ptr__3_0(domain, text, kind));
        text.and_then(create).unwrap_or(ptr::null_mut()).into()
    });
    if let Some(counter) = counter.and_then(|counter| NonNull::new(counter.load(Relaxed))) {
        let value = (&raw const bits).cast::<c_void>().cast_mut();
        call!(__itt_counter_set_value_v3_ptr__3_0(counter.as_ptr(), value));
    }
}

/// Names the calling thread, if there is a collector.
pub fn name_thread(name: &[u8]) {
    if is_active() {
        with_nul(name, |name| call!(__itt_thread_set_name_ptr__3_0(name.as_ptr())));
    }
}

/// Pauses or resumes the collector, if there is one.
pub fn set_paused(paused: bool) {
    match is_active().then_some(paused) {
        Some(true) => call!(__itt_pause_ptr__3_0()),
        Some(false) => call!(__itt_resume_ptr__3_0()),
        None => None,
    };
}
