//! Finds the entries that the SDK's macros leave in a binary.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use kernspan_probe::listing::{Entry, MAGIC, MAX_ENTRY_BYTES, kind};
use memchr::memmem;

use super::{Kind, Names};

const WINDOW_BYTES: usize = 1 << 20;

/// What a scan saw beside the names.
#[derive(Debug, Default, PartialEq)]
pub struct Scan {
    /// Whether the binary has a list at all.
    pub has_entries: bool,
    /// Whether a call site gets its name or its domain at run time.
    pub has_unknown: bool,
}

/// Whether a file that begins so is a program, a shared library or a static one.
pub fn is_binary(head: &[u8]) -> bool {
    // ELF, an archive, Mach-O for one processor and for several, and PE.
    let magics: [&[u8]; _] =
        [b"\x7fELF", b"!<arch>\n", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ"];
    magics.iter().any(|magic| head.starts_with(magic))
}

/// Adds the names of a binary of any size.
pub fn read(input: impl Read, names: &mut Names) -> Result<Scan, String> {
    let (mut domains, mut sites, mut scan) = (HashMap::new(), BTreeSet::new(), Scan::default());
    for_each_entry(input, |entry| {
        let text = String::from_utf8_lossy(entry.name).into_owned();
        scan.has_entries = true;
        match entry.kind {
            kind::DOMAIN => drop(domains.insert(entry.domain, text)),
            kind::MARKER => drop(sites.insert((Kind::Marker, entry.domain, text))),
            kind::COUNTER => drop(sites.insert((Kind::Counter, entry.domain, text))),
            kind::EVENT => drop(sites.insert((Kind::Event, entry.domain, text))),
            _ => scan.has_unknown = true,
        }
    })?;
    for (kind, domain, text) in sites {
        match domains.get(&domain) {
            Some(domain) => names.add(kind, domain, &text)?,
            None => scan.has_unknown = true,
        }
    }
    Ok(scan)
}

/// Windows overlap, so an entry may come twice.
fn for_each_entry(mut input: impl Read, mut visit: impl FnMut(Entry<'_>)) -> Result<(), String> {
    let mut window = Vec::new();
    loop {
        let read = input.by_ref().take(WINDOW_BYTES as u64).read_to_end(&mut window);
        if read.map_err(|error| error.to_string())? == 0 {
            return Ok(());
        }
        let starts = memmem::find_iter(&window, &MAGIC);
        starts.filter_map(|start| Entry::read(&window[start..])).for_each(&mut visit);
        window.drain(..window.len().saturating_sub(MAX_ENTRY_BYTES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOMAIN: [u8; Entry::size("d")] = Entry::write(kind::DOMAIN, "d", "d");
    const MARKER: [u8; Entry::size("m")] = Entry::write(kind::MARKER, "d", "m");

    fn scanned(parts: &[&[u8]]) -> (Vec<String>, bool) {
        let mut names = Names::default();
        let scan = read(&parts.concat()[..], &mut names).unwrap();
        (names.iter().map(|name| name.row()).collect(), scan.has_unknown)
    }

    #[test]
    fn an_entry_is_found_across_the_edge_of_a_window_and_before_its_domain() {
        for before in [0, 1, MAGIC.len(), MARKER.len() - 1, MARKER.len()] {
            let found = scanned(&[&vec![0; WINDOW_BYTES - before], &MARKER, &MAGIC, &DOMAIN]);
            assert_eq!(found, (vec!["marker\td\tm".to_owned()], false));
        }
    }

    #[test]
    fn a_later_kind_or_a_domain_in_another_file_is_unknown() {
        let later: [u8; Entry::size("m")] = Entry::write(200, "d", "m");
        assert_eq!(scanned(&[&DOMAIN, &later]), (vec![], true));
        assert_eq!(scanned(&[&MARKER]), (vec![], true));
    }
}
