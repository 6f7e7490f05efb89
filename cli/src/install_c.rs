//! `kernspan install-c`: the header, the library and the pkg-config file that the command carries.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use kernspan_probe::printable;

use crate::draft::Draft;
use crate::{Failure, terminal};

const HEADER: &[u8] = include_bytes!(env!("C_HEADER_FILE"));
const LIBRARY: &[u8] = include_bytes!(env!("C_LIBRARY_FILE"));
const SONAME: &str = env!("C_LIBRARY_SONAME");

/// Install kernspan.h, libkernspan.so and kernspan.pc, for markers in C and C++
///
/// It prints the folder to put in PKG_CONFIG_PATH. Run it again after upgrading kernspan; programs
/// need not be built again.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  export PKG_CONFIG_PATH=\"$(kernspan install-c ~/.local)\"
  cc server.c $(pkg-config --cflags --libs kernspan)")]
pub struct InstallC {
    /// The folder that gets include/ and lib/, such as ~/.local or /usr/local
    prefix: PathBuf,
}

impl InstallC {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let prefix: PathBuf = std::path::absolute(&self.prefix)?.components().collect();
        let description = pkg_config(&prefix)
            .map_err(|why| format!("cannot install in {}: {why}", prefix.display()))?;
        let (libraries, descriptions) = (prefix.join("lib"), prefix.join("lib/pkgconfig"));
        let cannot = |path: &Path, error| format!("cannot write {}: {error}", path.display());
        for (path, bytes) in [
            (libraries.join(SONAME), LIBRARY),
            (prefix.join("include/kernspan.h"), HEADER),
            (descriptions.join("kernspan.pc"), description.as_bytes()),
        ] {
            replace(&path, bytes).map_err(|error| cannot(&path, error))?;
        }
        let link = libraries.join("libkernspan.so");
        if !fs::read_link(&link).is_ok_and(|target| target == Path::new(SONAME)) {
            let _ = fs::remove_file(&link);
            symlink(SONAME, &link).map_err(|error| cannot(&link, error))?;
        }
        terminal::print(|out| writeln!(out, "{}", descriptions.display()))?;
        Ok(0)
    }
}

/// Writing into a library would crash the programs that have it loaded.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let draft = Draft::of(path)?;
    draft.file().write_all(bytes)?;
    draft.finish()
}

fn pkg_config(prefix: &Path) -> Result<String, String> {
    let prefix = prefix.to_str().ok_or("its path is not UTF-8")?;
    // These would split the run path, or mean something to pkg-config or the loader.
    let is_special = |it: &char| it.is_control() || ":,$#\\\"'".contains(*it);
    if let Some(special) = prefix.chars().find(is_special) {
        let special = printable(&special.to_string());
        return Err(format!("linker flags cannot name a path with `{special}` in it"));
    }
    Ok(format!(
        "prefix={}
includedir=${{prefix}}/include
libdir=${{prefix}}/lib

Name: kernspan
Description: Markers that reach OpenTelemetry, ITT and NVTX, with GPU kernels under them
Version: {}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lkernspan
",
        prefix.replace(' ', "\\ "),
        env!("CARGO_PKG_VERSION")
    ))
}
