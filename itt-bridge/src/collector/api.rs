//! The ITT functions that we implement. Each may be given null for any pointer.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use kernspan_probe::{Value, contain_panic};

use super::chain::Function;
use super::clocks::{Clock, Query};
use super::counters::Handle as Counter;
use super::handles::{Domain, StringHandle, counted_text};
use super::ids::Id;
use super::tasks::function_name;
use super::translate::Translate;

type D<'a> = Option<&'a Domain>;
type S<'a> = Option<&'a StringHandle>;
type Text = *const c_char;
type Data = *const c_void;

/// Names a row's implementation `ours`: its module's function of the same name, or else its body.
macro_rules! ours {
    ($module:ident::$name:ident $parameters:tt) => {
        use super::$module::$name as ours;
    };
    ($module:ident::$name:ident $parameters:tt $body:expr) => {
        unsafe fn ours $parameters {
            use super::$module::*;
            // SAFETY: the body passes the program's arguments on, with the meaning that ITT gives them.
            _ = unsafe { $body };
        }
    };
}

/// A function with a result first gets the other collector's, if that has given one.
macro_rules! functions {
    ($($module:ident::$name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $(= $body:expr)?;)*) => {
        #[allow(unused_unsafe, unused_variables, reason = "some are safe, or ignore an argument")]
        pub(super) fn find(name: &[u8]) -> Option<Function> {
            $(if name == stringify!($name).as_bytes() {
                ours!($module::$name($($argument: $type),*) $($body)?);
                static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

                unsafe extern "C" fn alone($($argument: $type),*) $(-> $result)? {
                    // SAFETY: the program's promises to ITT are those that the function needs.
                    contain_panic(move || unsafe { ours($(None::<$result>,)? $($argument),*) })
                }

                unsafe extern "C" fn chained($($argument: $type),*) $(-> $result)? {
                    type Next = Option<unsafe extern "C" fn($($type),*) $(-> $result)?>;
                    // SAFETY: the pointer is null or the other collector's function of this name,
                    // which gets the program's own arguments. For ours, as above.
                    unsafe {
                        let next = std::mem::transmute::<*mut c_void, Next>(NEXT.load(Ordering::Acquire));
                        let _theirs = next.map(|next| next($($argument),*));
                        contain_panic(|| ours($(Option::<$result>::from(_theirs),)? $($argument.translate()),*))
                    }
                }
                return Some(Function { alone: alone as _, chained: chained as _, next: &NEXT });
            })*
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            return super::formatted::find(name);
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            None
        }
    };
}

functions! {
    handles::domain_create(name: Text) -> D<'static>;
    handles::string_handle_create(text: Text) -> S<'static>;

    tasks::task_begin(domain: D, id: Id, parent: Id, name: S);
    tasks::task_begin_fn(domain: D, id: Id, parent: Id, function: Data) = task_begin(domain, id, parent, function_name(function));
    tasks::task_end(domain: D);
    tasks::task_group(domain: D, id: Id, parent: Id, name: S);
    tasks::region_begin(domain: D, id: Id, parent: Id, name: S);
    tasks::region_end(domain: D, id: Id);
    tasks::id_destroy(domain: D, id: Id);
    tasks::marker(domain: D, id: Id, name: S, scope: u32);
    metadata::relation_add(domain: D, head: Id, relation: u32, tail: Id);
    metadata::relation_add_to_current(domain: D, relation: u32, tail: Id) = relation_add(domain, Id::NULL, relation, tail);

    overlapped::task_begin_overlapped(domain: D, id: Id, parent: Id, name: S)
        = task_begin_overlapped_ex(domain, Clock::NONE, 0, id, parent, name);
    overlapped::task_end_overlapped(domain: D, id: Id) = task_end_overlapped_ex(domain, Clock::NONE, 0, id);
    overlapped::task_begin_overlapped_ex(domain: D, clock: Clock, time: u64, id: Id, parent: Id, name: S);
    overlapped::task_end_overlapped_ex(domain: D, clock: Clock, time: u64, id: Id);
    overlapped::task_begin_ex(domain: D, clock: Clock, time: u64, id: Id, parent: Id, name: S);
    overlapped::task_begin_fn_ex(domain: D, clock: Clock, time: u64, id: Id, parent: Id, function: Data)
        = task_begin_ex(domain, clock, time, id, parent, function_name(function));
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

    metadata::metadata_add(domain: D, id: Id, key: S, kind: u32, count: usize, data: Data)
        = with_numbers(kind, count, data, |value| add(domain, id, key, value));
    metadata::metadata_add_with_scope(domain: D, scope: u32, key: S, kind: u32, count: usize, data: Data)
        = with_numbers(kind, count, data, |value| add_in_scope(domain, scope, key, value));
    metadata::metadata_str_add(domain: D, id: Id, key: S, text: Text, len: usize)
        = add(domain, id, key, counted_text(text, len).map(Value::Text));
    metadata::metadata_str_add_with_scope(domain: D, scope: u32, key: S, text: Text, len: usize)
        = add_in_scope(domain, scope, key, counted_text(text, len).map(Value::Text));

    counters::counter_create(name: Text, domain: Text) -> Counter;
    counters::counter_create_typed(name: Text, domain: Text, kind: u32) -> Counter;
    counters::counter_create_v3(domain: D, name: Text, kind: u32) -> Counter;
    counters::counter_set_value(counter: Counter, value: Data);
    counters::counter_set_value_v3(counter: Counter, value: Data) = counter_set_value(counter, value);
    counters::counter_set_value_ex(counter: Counter, clock: Clock, time: u64, value: Data) = counter_set_value(counter, value);
    counters::counter_inc(counter: Counter) = add(counter, 1);
    counters::counter_dec(counter: Counter) = add(counter, -1);
    counters::counter_inc_delta(counter: Counter, delta: u64) = add(counter, delta.into());
    counters::counter_dec_delta(counter: Counter, delta: u64) = add(counter, -i128::from(delta));
    counters::counter_inc_v3(domain: D, name: S) = add_by_name(domain, name, 1);
    counters::counter_dec_v3(domain: D, name: S) = add_by_name(domain, name, -1);
    counters::counter_inc_delta_v3(domain: D, name: S, delta: u64) = add_by_name(domain, name, delta.into());
    counters::counter_dec_delta_v3(domain: D, name: S, delta: u64) = add_by_name(domain, name, -i128::from(delta));

    collection::pause();
    collection::resume();
    collection::detach();
    collection::pause_scoped(scope: u32) = (scope & HOST != 0).then(pause);
    collection::resume_scoped(scope: u32) = (scope & HOST != 0).then(resume);
    collection::thread_set_name(name: Text) = thr_name_set(None, name, 0);
    collection::thr_name_set(name: Text, len: c_int) -> c_int;
}
