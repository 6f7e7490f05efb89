//! The libraries inside the command are built from the versions in `Cargo.lock`.

#[path = "../build/lock.rs"]
mod lock;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

#[test]
fn this_build_has_only_locked_versions() {
    let read = |lock: &Path| lock::packages(&fs::read_to_string(lock).unwrap());
    let locked = read(&lock::find(env!("CARGO_MANIFEST_DIR").as_ref()).unwrap());
    let embedded = read(&Path::new(env!("OUT_DIR")).join("Cargo.lock"));
    assert!(embedded.iter().any(|package| package.starts_with("libc ")), "{embedded:?}");
    assert!(embedded.is_subset(&locked), "{embedded:?}");
}

/// What `adopt` lists and what it resolves to, where `leaf` 1.0.0 and 1.1.0 have been downloaded.
fn adopted(locked_leaf: &str, is_packaged: bool) -> (Vec<String>, Vec<String>) {
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    let package = |folder: &str, name: &str, version: &str, rest: &str| {
        let manifest = format!("[package]\nname = \"{name}\"\nversion = \"{version}\"\n{rest}");
        write(&format!("{folder}/Cargo.toml"), &manifest);
        write(&format!("{folder}/src/lib.rs"), "");
        write(&format!("{folder}/.cargo-checksum.json"), r#"{"files":{}}"#);
    };
    write(
        ".cargo/config.toml",
        "source.crates-io.replace-with = 'downloads'\nsource.downloads.directory = 'downloads'",
    );
    package("downloads/old", "leaf", "1.0.0", "");
    package("downloads/new", "leaf", "1.1.0", "");
    package("ours", "ours", "0.1.0", "[dependencies]\nleaf = '1'");
    package("out", "wrapper", "0.0.0", "[workspace]\n[dependencies]\nours.path = '../ours'");
    let source = "source = \"registry+https://github.com/rust-lang/crates.io-index\"";
    let own_source = if is_packaged { source } else { "" };
    let lock = format!(
        "version = 4\n[[package]]\nname = \"leaf\"\nversion = \"{locked_leaf}\"\n{source}\n\
         [[package]]\nname = \"ours\"\nversion = \"0.1.0\"\n{own_source}\ndependencies = [\"leaf\"]\n"
    );
    let out = root.path().join("out");
    let strays = lock::adopt(env!("CARGO").as_ref(), &lock, &out, "x86_64-unknown-linux-gnu");
    let resolved = lock::packages(&fs::read_to_string(out.join("Cargo.lock")).unwrap());
    (strays.unwrap(), resolved.into_iter().collect())
}

#[test]
fn a_newer_download_is_left_alone_in_a_checkout_and_in_a_packaged_crate() {
    for is_packaged in [false, true] {
        assert_eq!(adopted("1.0.0", is_packaged), (vec![], vec!["leaf 1.0.0".to_owned()]));
    }
}

#[test]
fn an_unlocked_install_builds_and_names_what_differs() {
    let newest = vec!["leaf 1.1.0".to_owned()];
    assert_eq!(adopted("1.0.5", true), (newest.clone(), newest));
}

/// The second cargo is offline, and `cargo install` downloads only what the command itself needs.
#[test]
fn the_command_depends_on_all_that_the_c_library_does() {
    let downloads = |package: &str| {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["tree", "--offline", "--edges=normal,build", "--prefix=none", "-p", package]);
        let tree = String::from_utf8(cargo.output().unwrap().stdout).unwrap();
        let others = tree.lines().filter(|line| !line.contains("(/"));
        BTreeSet::from_iter(others.map(|line| line.trim_end_matches(" (*)").to_owned()))
    };
    let (command, library) = (downloads("kernspan-cli"), downloads("kernspan-c"));
    assert!(library.iter().any(|package| package.starts_with("rustls ")), "{library:?}");
    assert_eq!(Vec::from_iter(library.difference(&command)), [""; 0]);
}
