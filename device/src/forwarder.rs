//! Has CUDA, NVTX and OpenCL call this executable when they start.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Once;

use kernspan_cuda_sys::nvtx::InitializeInjection;
use kernspan_cuda_sys::nvtx_payload;
use kernspan_opencl_sys::{GetLayerInfo, InitLayer};
use kernspan_probe::dynamic::{self, Library};
use kernspan_probe::process::ENGINE_VARIABLE;
use kernspan_probe::{os, warn};

use crate::{cuda, nvtx, opencl};

const SONAME: &str = env!("FORWARDER_SONAME");
const FORWARDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/forwarder.so"));

/// Child processes inherit the variables. They find no library of that name, and go on without.
pub(crate) fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let mut loaded = None;
        for (variable, lost) in
            [(cuda::TOOL_VARIABLE, "CUDA work is"), (nvtx::TOOL_VARIABLE, "NVTX ranges are")]
        {
            let tool = std::env::var_os(variable).filter(|tool| tool != SONAME);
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
                    .map(|()| os::add_variable(variable, SONAME)),
            };
            if let Err(reason) = outcome {
                warn(format_args!("{lost} not traced: {reason}"));
            }
        }
        let layers = std::env::var_os(opencl::LAYERS_VARIABLE).unwrap_or_default();
        let names = || std::env::split_paths(&layers).map(PathBuf::into_os_string);
        let has_launchers = names().any(|name| name != SONAME && dynamic::is_our_collector(&name));
        // If this fails, a loader that starts is reported.
        if !has_launchers && loaded.unwrap_or_else(load).is_ok() {
            let others = names().filter(|name| !name.is_empty() && name != SONAME);
            let list: Vec<_> = others.chain([SONAME.into()]).collect();
            os::set_variable(opencl::LAYERS_VARIABLE, &list.join(OsStr::new(":")));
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
        *library.symbol::<*mut nvtx_payload::InitializeInjection>(
            c"kernspan_nvtx_extension_target",
        )? = nvtx::collector::initialize_extension;
        *library.symbol::<*mut GetLayerInfo>(c"kernspan_layer_info_target")? = opencl::layer_info;
        *library.symbol::<*mut InitLayer>(c"kernspan_init_layer_target")? = opencl::init_layer;
        *library.symbol::<*mut extern "C" fn() -> i32>(c"kernspan_deinit_layer_target")? =
            opencl::deinit_layer;
    }
    Ok(())
}
