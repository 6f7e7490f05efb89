//! Numbers for people: three digits and a unit.

/// Such as `12.3 ms`.
pub fn duration(ns: u64) -> String {
    match ns / 1_000_000_000 {
        seconds @ 1000..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ 3600.. => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        _ => scaled(ns, &["ns", "µs", "ms", "s"]),
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB", "PB", "EB"])
}

fn scaled(number: u64, units: &[&str]) -> String {
    let (mut value, mut unit) = (number as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals =
        if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

/// With a comma between thousands.
pub(crate) fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub(crate) fn share(part: u64, whole: u64) -> String {
    if whole == 0 { String::new() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_gives_a_fourth_digit() {
        let cases =
            [0, 999, 1000, 9_996, 99_960, 999_499, 999_500, 1_500_000_000_000, 7_260_000_000_000];
        assert_eq!(
            cases.map(duration).join("|"),
            "0 ns|999 ns|1.00 µs|10.0 µs|100 µs|999 µs|1.00 ms|25 min 0 s|2 h 1 min"
        );
        assert_eq!((bytes(u64::MAX), count(1_002_003)), ("18.4 EB".into(), "1,002,003".into()));
    }
}
