//! The CUDA calls that we trace: those that launch work, wait or ask for it, order streams,
//! allocate, load code, or make graphs.
//!
//! They are picked by name, since each version of CUDA adds some.

use std::ffi::CStr;
use std::ptr;

use kernspan_cuda_sys::cupti;
use kernspan_probe::{CallRole, Name};

/// Above the highest callback id of either API.
const MAX_CALLS: u32 = 2048;

/// The driver's or the runtime's API.
pub(super) struct Api {
    pub kind: u32,
    pub domain: u32,
    pub calls: Calls,
    pub enable_one: Option<cupti::ActivityEnableApi>,
}

/// The calls of one API.
pub(super) struct Calls {
    /// The role and the name, by callback id.
    traced: Vec<Option<(CallRole, Name<'static>)>>,
    pub other_ids: Vec<u32>,
}

impl Calls {
    pub fn of(domain: u32, get_name: cupti::GetCallbackName) -> Self {
        let mut other_ids = Vec::new();
        let call = |id| {
            let mut name = ptr::null();
            // SAFETY: the pointer is to a live local. Names are static strings of a library that
            // is never closed.
            let name = unsafe {
                let found = get_name(domain, id, &mut name) == cupti::SUCCESS && !name.is_null();
                CStr::from_ptr(found.then_some(name)?).to_str().ok()?
            };
            // Suffixes such as `_v2` and `_ptsz` are not in the program's source.
            let name = name.split('_').next()?;
            let traced = role(name).map(|role| (role, Name::shared(name.as_bytes())));
            if traced.is_none() {
                other_ids.push(id);
            }
            traced
        };
        Self { traced: (0..MAX_CALLS).map(call).collect(), other_ids }
    }

    pub fn get(&self, id: u32) -> Option<(CallRole, Name<'static>)> {
        *self.traced.get(id as usize)?
    }

    pub fn launches(&self, id: u32) -> bool {
        self.get(id).is_some_and(|(role, name)| {
            role == CallRole::Launch
                || role == CallRole::Wait && !name.text.ends_with(b"Synchronize")
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        (0..MAX_CALLS).filter(|id| self.get(*id).is_some())
    }
}

fn role(name: &str) -> Option<CallRole> {
    let verb = name.strip_prefix("cuda").or_else(|| name.strip_prefix("cu"))?;
    let starts_with_any = |starts: &[&str]| starts.iter().any(|start| verb.starts_with(start));
    if verb.ends_with("Synchronize") || verb.starts_with("Memcpy") && !verb.ends_with("Async") {
        Some(CallRole::Wait)
    } else if starts_with_any(&["Launch", "GraphLaunch", "Memcpy", "Memset"]) {
        Some(CallRole::Launch)
    } else if ["EventQuery", "StreamQuery"].contains(&verb) {
        Some(CallRole::Poll)
    } else {
        let lists = [&SLOW_CALLS[..], &CAPTURE_CALLS, &ORDERING_CALLS];
        lists.into_iter().any(starts_with_any).then_some(CallRole::Other)
    }
}

/// Whether a launch may succeed and give the device nothing to do: a copy or fill of no bytes, or a
/// graph with no kernel, copy or fill.
pub(super) fn may_be_empty(name: Name<'_>) -> bool {
    let verb = name.text.strip_prefix(b"cuda").or_else(|| name.text.strip_prefix(b"cu"));
    !verb.is_some_and(|verb| verb.starts_with(b"Launch"))
}

pub(super) fn loads_code(name: Name<'_>) -> bool {
    let verb = name.text.strip_prefix(b"cuda").or_else(|| name.text.strip_prefix(b"cu"));
    verb.is_some_and(|verb| verb.starts_with(b"ModuleLoad") || verb.starts_with(b"LibraryLoad"))
}

/// They show which launches went into a graph, and not to the device.
const CAPTURE_CALLS: [&str; 2] = ["StreamBeginCapture", "StreamEndCapture"];

/// They make one stream's work wait for another's.
const ORDERING_CALLS: [&str; 2] = ["EventRecord", "StreamWaitEvent"];

const SLOW_CALLS: [&str; 9] = [
    "Malloc",
    "Free",
    "HostAlloc",
    "MemAlloc",
    "MemFree",
    "MemHostAlloc",
    "ModuleLoad",
    "LibraryLoad",
    "GraphInstantiate",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_apart_by_name() {
        for (expected, names) in [
            (
                Some(CallRole::Launch),
                "cuLaunchKernelEx cudaGraphLaunch cuMemcpyHtoDAsync cudaMemset2D",
            ),
            (Some(CallRole::Wait), "cuCtxSynchronize cudaEventSynchronize cudaMemcpy cuMemcpyDtoH"),
            (Some(CallRole::Poll), "cudaEventQuery cuStreamQuery"),
            (Some(CallRole::Other), "cudaMalloc cuMemFree cuModuleLoadData cudaStreamEndCapture"),
            (Some(CallRole::Other), "cudaEventRecordWithFlags cuStreamWaitEvent"),
            (None, "cuGraphAddMemcpyNode cudaGetLastError INVALID"),
        ] {
            names.split(' ').for_each(|name| assert_eq!(role(name), expected, "{name}"));
        }
    }
}
