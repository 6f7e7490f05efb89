//! The variables that the probe reads.

use super::os::variable;
use crate::process::ENGINE_VARIABLE;
use crate::segment::CHUNK_BYTES;
use crate::{SpanContext, WIRE_VERSION, warn};

const DEFAULT_POOL_MIB: u32 = 64;
const MAX_POOL_MIB: u32 = 4096;
const CHUNKS_PER_MIB: u32 = (1 << 20) / CHUNK_BYTES as u32;
pub(crate) const MAX_CHUNKS: u32 = MAX_POOL_MIB * CHUNKS_PER_MIB;

/// How the addresses of engines that speak our wire version begin.
pub(crate) fn address_prefix() -> String {
    format!("kernspan-v{WIRE_VERSION}-")
}

pub(super) fn launcher_address() -> Option<String> {
    let address = variable(ENGINE_VARIABLE)?;
    if !address.starts_with(&address_prefix()) {
        warn(
            "this program and `kernspan run` come from kernspan versions that cannot talk to each \
             other; its markers are recorded only if it calls kernspan::init()",
        );
        return None;
    }
    Some(address)
}

pub(super) fn root_parent() -> SpanContext {
    let Some(text) = variable("TRACEPARENT") else { return SpanContext::NONE };
    text.parse().unwrap_or_else(|error| {
        warn(format_args!("TRACEPARENT is ignored: {error}"));
        SpanContext::NONE
    })
}

pub(super) fn pool_chunks() -> u32 {
    let mib = variable("KERNSPAN_POOL_MIB").map_or(DEFAULT_POOL_MIB, |text| match text.parse() {
        Ok(mib @ 1..=MAX_POOL_MIB) => mib,
        _ => {
            warn(format_args!(
                "KERNSPAN_POOL_MIB must be a whole number from 1 to {MAX_POOL_MIB}, not \
                 \"{text}\"; using {DEFAULT_POOL_MIB}"
            ));
            DEFAULT_POOL_MIB
        }
    });
    mib * CHUNKS_PER_MIB
}
