//! The lock file. Every later release must read each version that has been written.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{ByDomain, Kind, Names};

const VERSION: u64 = 1;

#[derive(Serialize)]
struct Written<'a> {
    version: u64,
    markers: &'a ByDomain,
    #[serde(skip_serializing_if = "Option::is_none")]
    counters: Option<&'a ByDomain>,
    #[serde(skip_serializing_if = "Option::is_none")]
    events: Option<&'a BTreeSet<String>>,
}

/// One name on each line, sorted, so that changes read and merge well.
pub fn write(names: &Names) -> String {
    let of = |kind| names.by_kind.get(&kind);
    let none = ByDomain::new();
    let lock = Written {
        version: VERSION,
        markers: of(Kind::Marker).unwrap_or(&none),
        counters: of(Kind::Counter),
        events: of(Kind::Event).and_then(|domains| domains.get("")),
    };
    serde_json::to_string_pretty(&lock).expect("its keys are text") + "\n"
}

/// All that every version has.
#[derive(Deserialize)]
#[serde(expecting = "an object with a version")]
struct Head {
    version: u64,
}

/// An unknown key is an error: a misspelt one would leave its names unchecked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Version1 {
    #[serde(rename = "version")]
    _version: u64,
    markers: Domains,
    #[serde(default)]
    counters: Domains,
    #[serde(default)]
    events: Vec<String>,
}

/// A map would keep only the last list of a domain that a merge has left twice.
#[derive(Default)]
struct Domains(Vec<(String, Vec<String>)>);

impl<'de> Deserialize<'de> for Domains {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Domains {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a list of names for each domain")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(domain) = map.next_entry()? {
            self.0.push(domain);
        }
        Ok(self)
    }
}

/// The error names the cause, and the line if there is one.
pub fn read(bytes: &[u8]) -> Result<Names, String> {
    let text = decode(bytes).ok_or("it is not text in UTF-8 or UTF-16")?;
    if let Some(index) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
        return Err(format!("it has a merge conflict at line {}", index + 1));
    }
    let invalid = |error| format!("it is not a lock of markers: {error}");
    let lock: Version1 = match serde_json::from_str::<Head>(&text).map_err(invalid)?.version {
        VERSION => serde_json::from_str(&text).map_err(invalid)?,
        0 => return Err("it is not a lock of markers: there is no version 0".into()),
        later => return Err(format!("it has version {later}, which takes a later kernspan")),
    };
    let events = Domains(vec![(String::new(), lock.events)]);
    let mut names = Names::default();
    for (kind, domains) in
        [(Kind::Marker, lock.markers), (Kind::Counter, lock.counters), (Kind::Event, events)]
    {
        for (domain, texts) in domains.0 {
            texts.iter().try_for_each(|text| names.add(kind, &domain, text))?;
        }
    }
    Ok(names)
}

/// As editors on Windows may have saved it.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.to_owned(),
    };
    Some(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.1 writes it. Add later versions beside it.
    const VERSION_1: &str = r#"{
  "version": 1,
  "markers": {
    "llm::op": [
      "matmul",
      "é \"\t"
    ]
  },
  "counters": {
    "llm::phases": [
      "queue"
    ]
  },
  "events": [
    "first token"
  ]
}
"#;

    fn rows(lock: &[u8]) -> Vec<String> {
        read(lock).unwrap().iter().map(|name| name.row()).collect()
    }

    #[test]
    fn version_1_is_read_and_written() {
        let expected = [
            "marker\tllm::op\tmatmul",
            "marker\tllm::op\té \"\\t",
            "counter\tllm::phases\tqueue",
            "event\t\tfirst token",
        ];
        assert_eq!(rows(VERSION_1.as_bytes()), expected);
        assert_eq!(write(&read(VERSION_1.as_bytes()).unwrap()), VERSION_1);
    }

    #[test]
    fn encodings_and_line_ends_change_nothing() {
        let windows = VERSION_1.replace('\n', "\r\n");
        for text in [format!("\u{feff}{windows}"), windows] {
            let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
            for bytes in
                [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), text.clone().into_bytes()]
            {
                assert_eq!(rows(&bytes), rows(VERSION_1.as_bytes()));
            }
        }
    }

    #[test]
    fn a_domain_that_comes_twice_keeps_both_lists() {
        let lock = br#"{"markers": {"d": ["a"], "d": ["b"]}, "version": 1}"#;
        assert_eq!(rows(lock), ["marker\td\ta", "marker\td\tb"]);
    }

    #[test]
    fn each_fault_is_named() {
        for (lock, cause) in [
            (&b""[..], "EOF"),
            (b"\xe9", "UTF-8"),
            (b"{\n<<<<<<< HEAD\n", "merge conflict at line 2"),
            (br#"{"markers": {}}"#, "missing field `version`"),
            (br#"{"version": 2, "anything": 0}"#, "version 2, which takes a later kernspan"),
            (br#"{"version": 1, "markers": {}, "event": []}"#, "unknown field `event`"),
            (br#"{"version": 1, "markers": {}, "markers": {}}"#, "duplicate field"),
            (br#"{"version": 1, "markers": ["a"]}"#, "a list of names for each domain"),
            (b"{\"version\": 1, \"markers\": {\"d\": [\n\"a\",]}}", "line 2"),
        ] {
            let message = read(lock).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
