//! Has the program's libraries load ours as their tool.

use std::env;
use std::path::Path;
use std::process::Command;

use kernspan_device::{cuda, nvtx};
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
