//! Both directions of NVIDIA's NVTX: other libraries' ranges in, and kernspan's markers out to Nsight.

pub mod collector;
pub mod emit;
mod message;
mod payload;

/// Names the tool that NVTX loads.
pub const TOOL_VARIABLE: &str = "NVTX_INJECTION64_PATH";
