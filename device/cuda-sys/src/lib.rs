//! Raw declarations for the parts of NVIDIA's CUPTI and NVTX that kernspan uses.
//!
//! Nothing is linked, so building needs no CUDA toolkit. Tests hold the layouts and constants equal
//! to NVIDIA's headers.

#![no_std]
#![allow(missing_docs, reason = "fields and constants are those of the C headers")]

pub mod cupti;
pub mod nvtx;
pub mod nvtx_payload;

/// Where this crate's source lies, for the build of the injected library.
pub const SOURCE: (&str, &str) = (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR"));
