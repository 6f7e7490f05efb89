//! What `kernspan markers` reads.

use kernspan_names::{self as names, Kind, Names};
use kernspan_probe::listing::{Entry, kind};

use crate::dice::Dice;

fn assert_survives_a_lock(names: &Names) {
    assert!(names.iter().all(|name| name.row().matches(char::is_control).count() == 2));
    assert!(names.iter().all(|name| !name.to_string().contains(char::is_control)));
    assert_eq!(&names::lock::read(names::lock::write(names).as_bytes()).unwrap(), names);
}

/// Whatever lies around whole entries, they are found. The fuzzer cannot guess their checksums.
pub fn binary(input: &[u8]) {
    const SIZE: usize = Entry::size("ab");
    let (mut dice, mut planted) = (Dice(input), Names::default());
    let mut binary = Entry::write::<SIZE>(kind::DOMAIN, "ab", "ab").to_vec();
    while !dice.is_empty() {
        binary.extend(dice.text());
        let name = String::from_iter([0, 1].map(|_| char::from(dice.byte() % 128)));
        let (kind, cut) = (dice.below(8) as u8, dice.below(2 * SIZE).min(SIZE));
        let domain = if kind == kind::DOMAIN { &name } else { "ab" };
        binary.extend(&Entry::write::<SIZE>(kind, domain, &name)[..cut]);
        if (kind, cut) == (kind::MARKER, SIZE) {
            planted.add(Kind::Marker, domain, &name).unwrap();
        }
    }
    let mut found = Names::default();
    names::binary::read(&binary[..], &mut found).unwrap();
    assert_eq!(planted.missing_from(&found).next(), None);
    assert_survives_a_lock(&found);
}

/// A lock that can be read means the same once it has been written again.
pub fn lock(input: &[u8]) {
    names::lock::read(input).iter().for_each(assert_survives_a_lock);
}
