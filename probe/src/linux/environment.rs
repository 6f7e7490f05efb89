//! The variables that the probe reads.

use std::time::Duration;

use crate::segment::CHUNK_BYTES;
use crate::setting::{self, or_default, variable};
use crate::sys::monotonic_ns;
use crate::table::ENGINE_VARIABLE;
use crate::thread_state::Inherited;
use crate::{Sampler, SpanContext, WIRE_VERSION, domains, resource, trace_state, warn};

const DEFAULT_TRACEPARENT_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_POOL_MIB: u32 = 64;
const MAX_POOL_MIB: u32 = 4096;
const CHUNKS_PER_MIB: u32 = (1 << 20) / CHUNK_BYTES as u32;
pub(crate) const MAX_CHUNKS: u32 = MAX_POOL_MIB * CHUNKS_PER_MIB;

/// How the addresses of engines that speak our wire version begin.
pub(crate) fn address_prefix() -> String {
    format!("kernspan-v{WIRE_VERSION}-")
}

/// The address of the launcher's engine, if this process may join it.
pub fn launcher_address() -> Option<String> {
    let address = variable(ENGINE_VARIABLE).filter(|_| !is_disabled())?;
    if !address.starts_with(&address_prefix()) {
        warn(
            "this program and `kernspan run` come from kernspan versions that cannot talk to each \
             other; its markers are recorded only if it calls kernspan::init()",
        );
        return None;
    }
    Some(address)
}

/// Whether `OTEL_SDK_DISABLED` switches all tracing off.
pub fn is_disabled() -> bool {
    read("OTEL_SDK_DISABLED", setting::flag).unwrap_or_default()
}

pub(super) fn read<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
    or_default(name, &variable(name)?, parse)
}

pub(super) fn inherited() -> Inherited {
    let Some(text) = variable("TRACEPARENT") else { return Inherited::NONE };
    let context = text.parse().unwrap_or_else(|error| {
        warn(format_args!("TRACEPARENT is ignored: {error}"));
        SpanContext::NONE
    });
    let state = variable("TRACESTATE").filter(|_| context.span != 0).unwrap_or_default();
    let (state_id, is_whole) =
        trace_state::RING.store_members(|| trace_state::members(state.as_bytes()));
    if !is_whole {
        warn(
            "TRACESTATE has members that W3C does not allow or that do not fit; they are left out",
        );
    }
    let context = SpanContext { state_id, ..context };
    let timeout = read("KERNSPAN_TRACEPARENT_TIMEOUT", setting::timeout);
    let timeout_ns = timeout.unwrap_or(DEFAULT_TRACEPARENT_TIMEOUT).as_nanos() as u64;
    Inherited { context, until_ns: monotonic_ns().saturating_add(timeout_ns) }
}

/// Those of [`resource::VARIABLES`] that are set.
pub(super) fn resource() -> Option<String> {
    let set = resource::VARIABLES.into_iter().filter_map(|name| Some((name, variable(name)?)));
    Some(resource::encode(&set.collect::<Vec<_>>())).filter(|text| !text.is_empty())
}

pub(super) fn sampler() -> Sampler {
    let Some(name) = variable("OTEL_TRACES_SAMPLER") else { return Sampler::DEFAULT };
    let parsed = Sampler::parse(&name, variable("OTEL_TRACES_SAMPLER_ARG").as_deref());
    parsed.unwrap_or_else(|(instead, complaint)| {
        setting::complain(complaint);
        instead
    })
}

pub(super) fn domain_patterns() -> String {
    let parse = |text: &str| domains::check(text).map(|()| text.to_owned());
    read(domains::VARIABLE, parse).unwrap_or_default()
}

pub(super) fn pool_chunks() -> u32 {
    let mib = read("KERNSPAN_POOL_MIB", |text| match text.parse() {
        Ok(mib @ 1..=MAX_POOL_MIB) => Ok(mib),
        _ => Err(format!("a whole number from 1 to {MAX_POOL_MIB}")),
    });
    mib.unwrap_or(DEFAULT_POOL_MIB) * CHUNKS_PER_MIB
}
