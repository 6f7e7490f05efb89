//! What a Rust program's executable shows of the crates in it.

use std::collections::BTreeSet;
use std::fs::File;

use object::read::ReadCache;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

/// More than this is embedded data, such as a model's weights.
const MAX_CONSTANTS: u64 = 64 << 20;

/// The versions, such as `0.31`, of the crate `name` from whose folder `inside` the process has code.
///
/// Every place that can panic leaves its source's path among the constants, also in a stripped program.
pub fn crate_versions(pid: u32, name: &str, inside: &str) -> Option<BTreeSet<String>> {
    let file = ReadCache::new(File::open(format!("/proc/{pid}/exe")).ok()?);
    let elf = ElfFile64::<LittleEndian, _>::parse(&file).ok()?;
    let constants = elf.section_by_name(".rodata").filter(|it| it.size() <= MAX_CONSTANTS)?;
    Some(versions_in(constants.data().ok()?, name, inside))
}

fn versions_in(text: &[u8], name: &str, inside: &str) -> BTreeSet<String> {
    let start = format!("/{name}-");
    let version_at = |index: usize| {
        let rest = &text[index + start.len()..];
        let length = rest.iter().position(|it| !it.is_ascii_digit() && *it != b'.')?;
        let (minor, _) = str::from_utf8(&rest[..length]).ok()?.rsplit_once('.')?;
        rest[length..].starts_with(inside.as_bytes()).then(|| minor.to_owned())
    };
    memchr::memmem::find_iter(text, &start).filter_map(version_at).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_crate_and_the_folder_that_are_asked_for_count() {
        let text =
            b"/a/sdk-0.27.1/src/trace/x.rs/sdk-0.27.1/src/trace/y.rs/sdk-0.30.0/src/logs/z.rs\
                     /my_sdk-0.2.0/src/trace/\xff/sdk-0.31.0/src/trace/x.rs/sdk-/src/trace/sdk-0.1";
        assert_eq!(
            Vec::from_iter(super::versions_in(text, "sdk", "/src/trace/")),
            ["0.27", "0.31"]
        );
    }
}
