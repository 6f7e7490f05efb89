//! NVTX's payloads, by schemas that may be wrong.

use kernspan_cuda_sys::nvtx_payload::SCHEMA_ID_STATIC_START;
use kernspan_probe::{MAX_TEXT, Value};

use crate::dice::Dice;

/// The input is up to four schemas, which may nest, and then a payload. Gives how many fields it has.
pub fn payload(input: &[u8]) -> usize {
    let mut dice = Dice(input);
    let schemas = Vec::from_iter((0..=dice.below(4)).map(|_| {
        let size = Some(dice.number(0) as usize).filter(|size| *size > 0);
        let pack = dice.pick(&[usize::MAX, 1, 2, 3, 8]);
        (size, pack, (0..dice.below(40)).map(|_| entry(&mut dice)).collect())
    }));
    let mut count = 0;
    kernspan_device::nvtx::decode_payload(&schemas, dice.0, |fields| {
        count = fields.len();
        for (index, (key, value)) in fields.iter().enumerate() {
            assert!(key.text.starts_with(b"nvtx.payload"));
            assert!(fields[..index].iter().all(|(earlier, _)| earlier.text != key.text));
            match value {
                Value::Text(text) => assert!(text.len() <= MAX_TEXT.max(input.len())),
                Value::Ints(list) | Value::Uints(list) | Value::Floats(list) => {
                    assert!(list.len() <= MAX_TEXT && list.len() % 8 == 0);
                }
                _ => {}
            }
        }
    });
    count
}

fn entry(dice: &mut Dice<'_>) -> [u64; 4] {
    let flags = u64::from(dice.byte()) << 1 | (dice.below(8) as u64) << 8;
    let kind = match dice.below(128) as u64 {
        predefined @ ..=100 => predefined,
        nested => SCHEMA_ID_STATIC_START + nested % 4,
    };
    [flags, kind, dice.number(0), dice.number(0)]
}
