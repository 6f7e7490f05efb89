//! A program whose probe has another wire version than the launcher.

use kernspan_probe::writer::{self, Kind, Marker};
use kernspan_probe::{Name, process};

fn main() {
    println!("joined={}", process::is_recording());
    // As if the address had not given the version away.
    process::attach(&std::env::var(process::ENGINE_VARIABLE).unwrap()).unwrap();
    let marker = Marker::new(Name::intern(b"domain"), Name::intern(b"op"));
    (0..100_000).for_each(|_| writer::end_token(writer::begin(&marker, Kind::Guarded, 0)));
}
