//! The ITT functions that we implement. Each may be given null for any pointer.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use kernspan_probe::contain_panic;

use super::chain::Function;
use super::clocks::{self, Clock, Query};
use super::counters::{self, Handle as Counter};
use super::handles::{self, Domain, StringHandle};
use super::ids::Id;
use super::translate::Translate;
use super::{collection, metadata, overlapped, tasks};

type D<'a> = Option<&'a Domain>;
type S<'a> = Option<&'a StringHandle>;
type Text = *const c_char;
type Data = *const c_void;

/// A function with a result first gets the other collector's, if that has given one.
macro_rules! functions {
    ($($module:ident::$name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(unused_unsafe, reason = "some of the functions are safe")]
        pub(super) fn find(name: &[u8]) -> Option<Function> {
            $(if name == stringify!($name).as_bytes() {
                static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

                unsafe extern "C" fn alone($($argument: $type),*) $(-> $result)? {
                    // SAFETY: the program's promises to ITT are those that the function needs.
                    contain_panic(move || unsafe { $module::$name($(None::<$result>,)? $($argument),*) })
                }

                unsafe extern "C" fn chained($($argument: $type),*) $(-> $result)? {
                    type Next = Option<unsafe extern "C" fn($($type),*) $(-> $result)?>;
                    // SAFETY: the pointer is null or the other collector's function of this name,
                    // which gets the program's own arguments. For ours, as above.
                    unsafe {
                        let next = std::mem::transmute::<*mut c_void, Next>(NEXT.load(Ordering::Acquire));
                        let _theirs = next.map(|next| next($($argument),*));
                        contain_panic(|| $module::$name($(Option::<$result>::from(_theirs),)? $($argument.translate()),*))
                    }
                }
                return Some(Function { alone: alone as _, chained: chained as _, next: &NEXT });
            })*
            #[cfg(target_arch = "x86_64")]
            return super::formatted::find(name);
            #[cfg(not(target_arch = "x86_64"))]
            None
        }
    };
}

functions! {
    handles::domain_create(name: Text) -> D<'static>;
    handles::string_handle_create(text: Text) -> S<'static>;

    tasks::task_begin(domain: D, id: Id, parent: Id, name: S);
    tasks::task_begin_fn(domain: D, id: Id, parent: Id, function: Data);
    tasks::task_end(domain: D);
    tasks::task_group(domain: D, id: Id, parent: Id, name: S);
    tasks::region_begin(domain: D, id: Id, parent: Id, name: S);
    tasks::region_end(domain: D, id: Id);
    tasks::id_destroy(domain: D, id: Id);
    tasks::marker(domain: D, id: Id, name: S, scope: u32);
    metadata::relation_add(domain: D, head: Id, relation: u32, tail: Id);
    metadata::relation_add_to_current(domain: D, relation: u32, tail: Id);

    overlapped::task_begin_overlapped(domain: D, id: Id, parent: Id, name: S);
    overlapped::task_end_overlapped(domain: D, id: Id);
    overlapped::task_begin_overlapped_ex(domain: D, clock: Clock, time: u64, id: Id, parent: Id, name: S);
    overlapped::task_end_overlapped_ex(domain: D, clock: Clock, time: u64, id: Id);
    overlapped::task_begin_ex(domain: D, clock: Clock, time: u64, id: Id, parent: Id, name: S);
    overlapped::task_begin_fn_ex(domain: D, clock: Clock, time: u64, id: Id, parent: Id, function: Data);
    overlapped::task_end_ex(domain: D, clock: Clock, time: u64);
    overlapped::marker_ex(domain: D, clock: Clock, time: u64, id: Id, name: S, scope: u32);
    overlapped::frame_begin_v3(domain: D, id: Option<&Id>);
    overlapped::frame_end_v3(domain: D, id: Option<&Id>);
    overlapped::frame_submit_v3(domain: D, id: Option<&Id>, start: u64, end: u64);
    overlapped::event_create(name: Text, len: c_int) -> c_int;
    overlapped::event_start(event: c_int) -> c_int;
    overlapped::event_end(event: c_int) -> c_int;

    clocks::get_timestamp() -> u64;
    clocks::clock_domain_create(query: Option<Query>, data: *mut c_void) -> Clock;
    clocks::clock_domain_reset();

    metadata::metadata_add(domain: D, id: Id, key: S, kind: u32, count: usize, data: Data);
    metadata::metadata_str_add(domain: D, id: Id, key: S, text: Text, len: usize);
    metadata::metadata_add_with_scope(domain: D, scope: u32, key: S, kind: u32, count: usize, data: Data);
    metadata::metadata_str_add_with_scope(domain: D, scope: u32, key: S, text: Text, len: usize);

    counters::counter_create(name: Text, domain: Text) -> Counter;
    counters::counter_create_typed(name: Text, domain: Text, kind: u32) -> Counter;
    counters::counter_create_v3(domain: D, name: Text, kind: u32) -> Counter;
    counters::counter_set_value(counter: Counter, value: Data);
    counters::counter_set_value_v3(counter: Counter, value: Data);
    counters::counter_set_value_ex(counter: Counter, clock: Clock, time: u64, value: Data);
    counters::counter_inc(counter: Counter);
    counters::counter_dec(counter: Counter);
    counters::counter_inc_delta(counter: Counter, delta: u64);
    counters::counter_dec_delta(counter: Counter, delta: u64);
    counters::counter_inc_v3(domain: D, name: S);
    counters::counter_dec_v3(domain: D, name: S);
    counters::counter_inc_delta_v3(domain: D, name: S, delta: u64);
    counters::counter_dec_delta_v3(domain: D, name: S, delta: u64);

    collection::pause();
    collection::resume();
    collection::detach();
    collection::pause_scoped(scope: u32);
    collection::resume_scoped(scope: u32);
    collection::thread_set_name(name: Text);
    collection::thr_name_set(name: Text, len: c_int) -> c_int;
}
