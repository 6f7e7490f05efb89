//! Has CUDA and NVTX call this executable when they start.

use std::sync::Once;

use kernspan_cuda_sys::nvtx::InitializeInjection;
use kernspan_probe::dynamic::{self, Library};
use kernspan_probe::process::ENGINE_VARIABLE;
use kernspan_probe::{os, warn};

use crate::{cuda, nvtx};

const FORWARDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/forwarder.so"));

/// Child processes inherit the variables. They find no library of that name, and go on without.
pub(crate) fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let mut loaded = None;
        for (variable, lost) in
            [(cuda::TOOL_VARIABLE, "CUDA work is"), (nvtx::TOOL_VARIABLE, "NVTX ranges are")]
        {
            let tool = std::env::var_os(variable).filter(|tool| tool != env!("FORWARDER_SONAME"));
            let rival = cuda::reason_to_stay_out(None).filter(|_| variable == cuda::TOOL_VARIABLE);
            let outcome = match (tool, rival) {
                (Some(tool), _) if dynamic::is_our_collector(&tool) => Ok(()),
                // The launcher has said so.
                (Some(_), _) | (_, Some(_)) if std::env::var_os(ENGINE_VARIABLE).is_some() => {
                    Ok(())
                }
                (Some(tool), _) => {
                    Err(format!("{variable} names another tool, \"{}\"", tool.display()))
                }
                (None, Some(reason)) => Err(reason.to_owned()),
                (None, None) => loaded
                    .get_or_insert_with(load)
                    .clone()
                    .map(|()| os::add_variable(variable, env!("FORWARDER_SONAME"))),
            };
            if let Err(reason) = outcome {
                warn(format_args!("{lost} not traced: {reason}"));
            }
        }
    });
}

fn load() -> Result<(), String> {
    let library = Library::from_bytes(FORWARDER)?;
    // SAFETY: `forwarder.c` defines the symbols as such pointers.
    unsafe {
        *library.symbol::<*mut extern "C" fn() -> i32>(c"kernspan_cuda_target")? =
            cuda::initialize_injection;
        *library.symbol::<*mut InitializeInjection>(c"kernspan_nvtx_target")? =
            nvtx::collector::initialize_injection;
    }
    Ok(())
}
