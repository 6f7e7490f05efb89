//! Both directions of NVIDIA's NVTX: other libraries' ranges in, and kernspan's markers out to Nsight.

pub mod collector;
pub mod emit;
mod message;
mod nccl;
mod payload;
mod strings;

pub use kernspan_cuda_sys::nvtx::GetExportTable;
pub use kernspan_cuda_sys::nvtx_payload::ModuleInfo;
#[cfg(feature = "fuzzing")]
pub use payload::fuzzing::decode_payload;

/// Names the tool that NVTX loads.
pub const TOOL_VARIABLE: &str = "NVTX_INJECTION64_PATH";
