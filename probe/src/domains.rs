//! Patterns that select domains, as `KERNSPAN_DOMAINS` and `--domains` take them.

/// Holds the patterns in a traced process's environment.
pub const VARIABLE: &str = "KERNSPAN_DOMAINS";

/// How long a list of patterns may be.
pub const MAX_BYTES: usize = 1024;

/// Checks a list of patterns. The error says what was expected.
pub fn check(text: &str) -> Result<(), String> {
    if text.len() > MAX_BYTES {
        return Err(format!("at most {MAX_BYTES} bytes long"));
    }
    // `--` is what a flag with no value of its own takes.
    if split(text.as_bytes()).any(|(pattern, _)| matches!(pattern, [] | [b'-', ..])) {
        return Err("domains between commas, each with a - before it to leave it out".to_owned());
    }
    Ok(())
}

/// Each pattern, and whether it includes.
fn split(list: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    let items = list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    items.filter(|item| !item.is_empty()).map(|item| match item {
        [b'-' | b'!', pattern @ ..] => (pattern.trim_ascii(), false),
        pattern => (pattern, true),
    })
}

/// The longest pattern that matches decides, and of two as long the one that excludes. With none,
/// the domain is in unless the list includes others.
pub(crate) fn selects(list: &[u8], domain: &[u8]) -> bool {
    let matching = split(list).filter(|(pattern, _)| matches(pattern, domain));
    match matching.max_by_key(|(pattern, includes)| (pattern.len(), !includes)) {
        Some((_, includes)) => includes,
        None => !split(list).any(|(_, includes)| includes),
    }
}

/// A pattern holds for its domain and for those beneath it. `*` stands for any text.
pub fn matches(pattern: &[u8], domain: &[u8]) -> bool {
    let mut parts = pattern.split(|byte| *byte == b'*');
    let Some(mut rest) = domain.strip_prefix(parts.next().unwrap_or_default()) else {
        return false;
    };
    let is_boundary = |rest: &[u8]| matches!(rest, [] | [b':' | b'.', ..]);
    let Some(last) = parts.next_back() else { return is_boundary(rest) };
    for part in parts {
        let Some(after) = after_each(rest, part).next() else { return false };
        rest = after;
    }
    after_each(rest, last).any(is_boundary)
}

/// What follows each occurrence of `part`.
fn after_each<'a>(text: &'a [u8], part: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    (0..=text.len()).filter_map(move |start| text[start..].strip_prefix(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_matching_pattern_decides() {
        let domains = ["ov::phases", "ov::op::cpu::exec", "ov::op::gpu", "oven", "tbb.flow"];
        let picked =
            |list: &str| domains.map(|name| selects(list.as_bytes(), name.as_bytes()) as u8);
        assert_eq!(picked(""), [1, 1, 1, 1, 1]);
        assert_eq!(picked("ov"), [1, 1, 1, 0, 0]);
        assert_eq!(picked("ov*"), [1, 1, 1, 1, 0]);
        assert_eq!(picked("-tbb"), [1, 1, 1, 1, 0]);
        assert_eq!(picked(" -ov::op , ov,"), [1, 0, 0, 0, 0]);
        assert_eq!(picked("*,!ov::op,ov::op::gpu"), [1, 0, 1, 1, 1]);
        assert_eq!(picked("*::op::*pu"), [0, 1, 1, 0, 0]);
        assert_eq!(picked("ov,-ov"), [0; 5]);
    }

    #[test]
    fn a_bad_list_is_refused() {
        assert!(check("ov,-").unwrap_err().contains("between commas"));
        assert!(check(&"x".repeat(2000)).unwrap_err().contains("1024"));
    }
}
