//! Starting a process on the software GPU, and reading what it ran.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

pub use kernspan_soft_gpu::{
    DEVICES_VARIABLE, LOG_VARIABLE, LogEntry, OperationKind, TIMER_BITS_VARIABLE,
};

const DRIVER_FILE: &str = "libkernspan_soft_gpu.so";

/// The variables that put a child process on the software GPU, for `Command::envs`.
///
/// They make Intel's loader and PTI loadable and name the driver. They do not turn tracing on.
pub fn environment() -> io::Result<Vec<(&'static str, OsString)>> {
    let mut search_path = component("level-zero")?.join("lib").into_os_string();
    if let Some(inherited) = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty()) {
        search_path.push(":");
        search_path.push(inherited);
    }
    Ok(vec![("LD_LIBRARY_PATH", search_path), ("ZE_ENABLE_ALT_DRIVERS", driver()?.into())])
}

/// Starts this program anew on the software GPU, unless it is on it: a driver has to be named
/// before a process starts.
pub fn restart_on_it() -> io::Result<()> {
    if env::var_os("ZE_ENABLE_ALT_DRIVERS").is_some() {
        return Ok(());
    }
    Err(Command::new(env::current_exe()?).args(env::args_os().skip(1)).envs(environment()?).exec())
}

/// The folder of a component that `scripts/components.py` has installed, such as `"minilm"`: under
/// `$KERNSPAN_COMPONENTS`, or else the repository's `.components`.
pub fn component(name: &str) -> io::Result<PathBuf> {
    let root = env::var_os("KERNSPAN_COMPONENTS").map_or_else(
        || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.components"),
        PathBuf::from,
    );
    let folder = root.join(name);
    // The script fills in this stamp last.
    if fs::metadata(folder.join(".installed")).is_ok_and(|stamp| stamp.len() > 0) {
        return folder.canonicalize();
    }
    Err(not_found(format!("{} is not installed: run scripts/components.py", folder.display())))
}

/// The driver that cargo built along with the running test, binary or example.
pub fn driver() -> io::Result<PathBuf> {
    let executable = env::current_exe()?;
    executable
        .ancestors()
        .skip(1)
        .take(2)
        // `deps` comes first: the copy beside it is refreshed only when the driver is built by name.
        .flat_map(|folder| [folder.join("deps").join(DRIVER_FILE), folder.join(DRIVER_FILE)])
        .find(|candidate| candidate.is_file())
        .ok_or_else(|| {
            let near = executable.display();
            not_found(format!("no {DRIVER_FILE} near {near}: run cargo build -p kernspan-soft-gpu"))
        })
}

/// Reads the file that [`LOG_VARIABLE`] named.
pub fn read_log(path: impl AsRef<Path>) -> io::Result<Vec<LogEntry>> {
    fs::read_to_string(path)?.lines().map(str::parse).collect()
}

fn not_found(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, message)
}
