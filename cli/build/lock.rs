//! Gives the second cargo the versions of the first one's `Cargo.lock`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

/// A packaged crate has its own, and a checkout has the workspace's.
pub fn find(package: &Path) -> Option<PathBuf> {
    package.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.is_file())
}

/// Resolves the package in `folder` to the versions in `lock`, and lists those for which it could not.
///
/// That happens only where the first cargo has not kept to the lock, as `cargo install` does without
/// `--locked`, and so has downloaded other versions.
pub fn adopt(cargo: &Path, lock: &str, folder: &Path, target: &str) -> io::Result<Vec<String>> {
    let resolves = |errors: Stdio| {
        let mut command = Command::new(cargo);
        command.args(["metadata", "--format-version=1", "--offline", "--all-features"]);
        command.args(["--filter-platform", target]);
        command.current_dir(folder).stdout(Stdio::null()).stderr(errors).status()
    };
    // Cargo drops the packages that are not needed, and keeps the versions of the rest.
    let own = folder.join("Cargo.lock");
    fs::write(&own, lock)?;
    if !resolves(Stdio::null())?.success() {
        fs::remove_file(&own)?;
        if !resolves(Stdio::inherit())?.success() {
            return Err(io::Error::other(
                "the embedded libraries' dependencies cannot be resolved",
            ));
        }
    }
    Ok(packages(&fs::read_to_string(own)?).difference(&packages(lock)).cloned().collect())
}

/// The name and version of each package that is not a local folder.
pub fn packages(lock: &str) -> BTreeSet<String> {
    let describe = |entry: &str| {
        let value = |key| entry.lines().find_map(|line| line.strip_prefix(key)?.split('"').nth(1));
        value("source = ")?;
        Some(format!("{} {}", value("name = ")?, value("version = ")?))
    };
    lock.split("[[package]]").filter_map(describe).collect()
}
