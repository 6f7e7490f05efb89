//! Sets the environment variables that make ITT, NVTX and the GPU runtimes load the injected
//! library.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use kernspan_device::{tool_variables, with_ours_last};
use kernspan_itt::{COLLECTOR_VARIABLE, NEXT_COLLECTOR_VARIABLE};
use kernspan_probe::dynamic::is_our_collector;
use kernspan_probe::warn;

use crate::library::Library;

pub fn inject(command: &mut Command, program: &Path, library: &Library) {
    // Ours goes in front of another ITT collector, and passes every call on.
    // Under another launcher, its preloaded library answers with the tool in the second variable.
    let mut named =
        [COLLECTOR_VARIABLE, NEXT_COLLECTOR_VARIABLE].into_iter().map_while(env::var_os);
    if let Some(tool) = named.find(|tool| !is_our_collector(tool)) {
        command.env(NEXT_COLLECTOR_VARIABLE, tool);
    }
    command.env(COLLECTOR_VARIABLE, library.path());

    watch_loaders(command, library);
    for variable in tool_variables() {
        match variable.value(library.path(), Some(program)) {
            Ok(value) => drop(command.env(variable.name(), value)),
            Err(warning) => warn(warning),
        }
    }
}

/// Level Zero has no variable for a tool, so a small preloaded library sees it start.
fn watch_loaders(command: &mut Command, library: &Library) {
    command.env("KERNSPAN_LIBRARY", library.path());
    command.env("LD_PRELOAD", with_ours_last("LD_PRELOAD", b": ", library.preload_path()));
    // AddressSanitizer refuses to start behind a preloaded library. Ours replaces nothing of its.
    let mut options = OsString::from("verify_asan_link_order=0");
    options.extend(env::var_os("ASAN_OPTIONS").into_iter().flat_map(|given| [":".into(), given]));
    command.env("ASAN_OPTIONS", options);
}
