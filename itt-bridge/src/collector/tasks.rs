//! Tasks and regions, which nest on their thread, and markers.

use std::ffi::c_void;

use kernspan_probe::writer::{self, Kind, Selector};
use kernspan_probe::{dynamic, process};

use super::handles::{Domain, StringHandle, c_text};
use super::ids::Id;
use super::inference;
use super::registry::ByHandle;
use super::rules::Role;
use super::spans::{begin, if_recorded, try_begin, unless_ignored, unmatched, with_marker};

#[inline(always)]
pub(super) fn task_begin(domain: Option<&Domain>, id: Id, parent: Id, name: Option<&StringHandle>) {
    // Nearly all tasks have no ids. To copy those that the caller has just pushed would stall.
    if !(id.is_null() && parent.is_null()) {
        return begin_by_role(domain, [id, parent].each_ref(), name);
    }
    let plain = domain.filter(|domain| domain.is_known_on()).and_then(Domain::id_if_plain);
    let ids = plain.zip(name.and_then(StringHandle::known_id));
    if ids.and_then(|(domain, name)| try_begin(domain, name, Kind::IttTask)).is_none() {
        begin_by_role(domain, [&Id::NULL; 2], name);
    }
}

#[inline(never)]
fn begin_by_role(domain: Option<&Domain>, ids: [&Id; 2], name: Option<&StringHandle>) {
    let Some(domain) = domain else { return unmatched() };
    match domain.role() {
        Role::Ignored => {}
        Role::Plain | Role::Stage => {
            _ = begin(domain, ids, StringHandle::name(name), Kind::IttTask)
        }
        _ => inference::begin_task(domain, ids, name),
    }
}

/// Ends do not ask whether the domain is on: a task may outlast a session, or straddle a pause.
#[inline(always)]
pub(super) fn task_end(domain: Option<&Domain>) {
    #[inline(never)]
    fn slowly(domain: Option<&Domain>) {
        let Some(domain) = unless_ignored(domain) else { return };
        if !writer::end(Selector::IttTask(domain.id())) {
            unmatched();
        }
        if matches!(domain.role(), Role::Work | Role::Operator) {
            inference::end_task(domain.role());
        }
    }
    let plain = domain.and_then(Domain::id_if_plain);
    if !plain.is_some_and(|id| writer::try_end(Selector::IttTask(id.get()))) {
        slowly(domain);
    }
}

/// The symbol at `function`, or else its address.
pub(super) fn function_name(function: *const c_void) -> Option<&'static StringHandle> {
    static NAMES: ByHandle<StringHandle> = ByHandle::new();
    NAMES.get(function.addr()).or_else(|| {
        // SAFETY: the loader returns null or a C string.
        let symbol = unsafe { c_text(dynamic::describe_address(function).dli_sname) };
        let name = StringHandle::create(symbol.unwrap_or(format!("{function:p}").as_bytes()));
        NAMES.set(function.addr(), name);
        Some(name)
    })
}

pub(super) fn region_begin(
    domain: Option<&Domain>,
    id: Id,
    parent: Id,
    name: Option<&StringHandle>,
) {
    let Some(domain) = unless_ignored(domain) else { return };
    let name = StringHandle::name(name);
    if domain.role() == Role::Stage {
        inference::begin_stage(domain, id, name);
    } else {
        begin(domain, [&id, &parent], name, Kind::IttRegion);
    }
}

pub(super) fn region_end(domain: Option<&Domain>, id: Id) {
    let Some(domain) = unless_ignored(domain) else { return };
    if domain.role() == Role::Stage {
        inference::end_stage(id);
    } else if !writer::end(Selector::Keyed(Kind::IttRegion, id.key())) {
        unmatched();
    }
}

/// A group has no times, so it is no span. Its tasks go to its own parent.
#[inline(always)]
pub(super) fn task_group(domain: Option<&Domain>, id: Id, parent: Id, _: Option<&StringHandle>) {
    if if_recorded(domain).is_some() {
        id.map_to(parent.span().or_else(|| writer::current(process::ambient().as_ref())));
    }
}

pub(super) fn id_destroy(domain: Option<&Domain>, id: Id) {
    // oneDNN destroys an id for each primitive, and each would miss the cache.
    if domain.is_some_and(|domain| !matches!(domain.role(), Role::Primitive | Role::Ignored)) {
        id.map_to(None);
    }
}

pub(super) fn marker(domain: Option<&Domain>, _: Id, name: Option<&StringHandle>, _scope: u32) {
    if let Some(domain) = if_recorded(domain) {
        with_marker(domain.name(), StringHandle::name(name), None, writer::instant);
    }
}
