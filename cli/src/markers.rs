//! `kernspan markers`: a program's names, and whether it still has those of a lock.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use kernspan_formats::read::{Input, Purpose};
use kernspan_names::{Names, binary, lock, trace};
use kernspan_probe::warn;

use crate::draft::Draft;
use crate::{Failure, terminal};

const MAX_LOCK_BYTES: u64 = 256 << 20;

/// List a program's markers, or check them against a lock
///
/// A Rust binary is read without running it, and gives the names that are literals or constants. A
/// trace of any program gives the names that it used. Each line has a kind, a domain and a name,
/// with tabs between them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernspan markers target/release/server
  kernspan markers target/release/server --write markers.lock
  kernspan markers trace.otlp --check markers.lock")]
pub struct Markers {
    /// Rust programs or libraries, or trace files; their names are taken together
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Exit with 1 if a name in this lock is gone; new names pass
    #[arg(long, value_name = "LOCK", conflicts_with = "write")]
    check: Option<PathBuf>,

    /// Write the names to this lock, in place of those that it has
    #[arg(long, value_name = "LOCK")]
    write: Option<PathBuf>,
}

impl Markers {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let mut names = Names::default();
        self.files.iter().try_for_each(|file| add_names_of(file, &mut names))?;
        if let Some(path) = self.check {
            return check(&names, &path);
        }
        match self.write {
            Some(path) => write(&names, &path)?,
            None => terminal::print(|out| {
                names.iter().try_for_each(|name| writeln!(out, "{}", name.row()))
            })?,
        }
        Ok(0)
    }
}

fn cannot_read(path: &Path, why: impl std::fmt::Display) -> Failure {
    format!("cannot read {}: {why}", path.display()).into()
}

fn add_names_of(path: &Path, names: &mut Names) -> Result<(), Failure> {
    const RECORD: &str = "record a trace with `kernspan run`, and list that";
    // Only a file can be looked into and then read again.
    if path.is_file() {
        let mut file = File::open(path).map_err(|error| cannot_read(path, error))?;
        let mut head = [0; 8];
        file.read(&mut head)
            .and_then(|_| file.rewind())
            .map_err(|error| cannot_read(path, error))?;
        if head.starts_with(b"#!") || path.extension().is_some_and(|it| it == "py") {
            return Err(cannot_read(path, format_args!("it is a script; {RECORD}")));
        }
        if binary::is_binary(&head) {
            let (scan, shown) =
                (binary::read(file, names).map_err(|why| cannot_read(path, why))?, path.display());
            if !scan.has_entries {
                let why = "only Rust code with kernspan's feature `macros` has one";
                return Err(format!("{shown} has no list of markers: {why}; {RECORD}").into());
            }
            if scan.has_unknown {
                warn(format_args!("{shown} makes some names at run time; only a trace has those"));
            }
            return Ok(());
        }
    }
    let mut added = Ok(());
    Input::open(&[path.to_owned()], Purpose::Analysis, terminal::progress)?.run(|input| {
        input.read(&mut |_, spans| {
            if added.is_ok() {
                added = spans.iter().try_for_each(|span| trace::add(span, names));
            }
        })
    })?;
    added.map_err(|why| cannot_read(path, why))
}

fn read_lock(path: &Path) -> Result<Names, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_LOCK_BYTES).read_to_end(&mut bytes)) {
        Ok(len) if len as u64 == MAX_LOCK_BYTES => Err("it is too large for a lock".into()),
        Ok(_) => lock::read(&bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err("there is no such lock; --write makes one".into())
        }
        Err(error) => Err(error.to_string()),
    }
}

/// Prints what was removed and added, and gives how many were removed.
fn print_changes(locked: &Names, names: &Names) -> Result<usize, Failure> {
    terminal::print(|out| {
        locked.missing_from(names).try_for_each(|name| writeln!(out, "removed: {name}"))?;
        names.missing_from(locked).try_for_each(|name| writeln!(out, "new: {name}"))
    })?;
    Ok(locked.missing_from(names).count())
}

fn check(names: &Names, path: &Path) -> Result<u8, Failure> {
    let locked = read_lock(path).map_err(|why| cannot_read(path, why))?;
    let (removed, all, shown) =
        (print_changes(&locked, names)?, locked.iter().count(), path.display());
    match removed {
        0 => warn(format_args!("{shown}: {all} of {all} names found")),
        _ => warn(format_args!(
            "{shown}: {} of {all} names found; bring the others back, or accept the change with \
             --write in place of --check",
            all - removed
        )),
    }
    Ok(u8::from(removed > 0))
}

fn write(names: &Names, path: &Path) -> Result<(), Failure> {
    let cannot = |why: &dyn std::fmt::Display| format!("cannot write {}: {why}", path.display());
    if names.iter().next().is_none() {
        return Err(cannot(&"no names were found, and an empty lock would pass every check").into());
    }
    let draft = Draft::of(path).map_err(|why| cannot(&why))?;
    // With the arguments mixed up, this would be a trace or a program.
    let has_contents = path.metadata().is_ok_and(|file| file.len() > 0);
    let earlier = has_contents.then(|| read_lock(path)).transpose();
    let earlier =
        earlier.map_err(|why| cannot(&format_args!("{why}; to replace it, delete it")))?;
    draft.file().write_all(lock::write(names).as_bytes()).map_err(|error| cannot(&error))?;
    draft.finish().map_err(|error| cannot(&error))?;
    earlier.map(|earlier| print_changes(&earlier, names)).transpose()?;
    warn(format_args!("{}: {} names written", path.display(), names.iter().count()));
    Ok(())
}
