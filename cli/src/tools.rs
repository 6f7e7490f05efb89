//! Has the program's libraries load ours as their tool.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use kernspan_device::{cuda, nvtx, opencl};
use kernspan_itt::{COLLECTOR_VARIABLE, NEXT_COLLECTOR_VARIABLE};
use kernspan_probe::dynamic::is_our_collector;
use kernspan_probe::warn;

use crate::library::Library;

/// The variables that have libraries load ours, and what is lost where another tool has one.
const TOOL_VARIABLES: [(&str, &str); 2] =
    [(cuda::TOOL_VARIABLE, "CUDA work is"), (nvtx::TOOL_VARIABLE, "NVTX ranges are")];

pub fn inject(command: &mut Command, program: &Path, library: &Library) {
    // Ours goes in front of another ITT collector, and passes every call on.
    if let Some(tool) = env::var_os(COLLECTOR_VARIABLE).filter(|tool| !is_our_collector(tool)) {
        command.env(NEXT_COLLECTOR_VARIABLE, tool);
    }
    command.env(COLLECTOR_VARIABLE, library.path());

    watch_loaders(command, library);
    for (variable, lost) in TOOL_VARIABLES {
        let tool = env::var_os(variable).filter(|tool| !tool.is_empty() && !is_our_collector(tool));
        let rival =
            cuda::reason_to_stay_out(Some(program)).filter(|_| variable == cuda::TOOL_VARIABLE);
        match tool
            .map(|tool| format!("{variable} names another tool, \"{}\"", tool.display()))
            .or(rival.map(Into::into))
        {
            Some(reason) => warn(format_args!("{lost} not traced: {reason}")),
            None => drop(command.env(variable, library.path())),
        }
    }
}

/// Level Zero has no variable for a tool, so a small preloaded library sees it start.
fn watch_loaders(command: &mut Command, library: &Library) {
    command.env("KERNSPAN_LIBRARY", library.path());
    command.env("LD_PRELOAD", with_ours_last("LD_PRELOAD", b": ", library.preload_path()));
    let layers = with_ours_last(opencl::LAYERS_VARIABLE, b":", library.path());
    command.env(opencl::LAYERS_VARIABLE, layers);
    // AddressSanitizer refuses to start behind a preloaded library. Ours replaces nothing of its.
    let mut options = OsString::from("verify_asan_link_order=0");
    options.extend(env::var_os("ASAN_OPTIONS").into_iter().flat_map(|given| [":".into(), given]));
    command.env("ASAN_OPTIONS", options);
}

/// A variable's list of libraries, with `ours` in place of any that an outer kernspan put there.
fn with_ours_last(variable: &str, separators: &[u8], ours: &Path) -> OsString {
    let given = env::var_os(variable).unwrap_or_default();
    let others = given.as_bytes().split(|byte| separators.contains(byte)).map(OsStr::from_bytes);
    let others = others.filter(|library| !library.is_empty() && !is_our_collector(library));
    others.chain([ours.as_os_str()]).collect::<Vec<_>>().join(OsStr::new(":"))
}
