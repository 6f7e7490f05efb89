//! Which fields of a request tell its kind, such as a route or a model, and which do not, such as ids.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// A field with more values is no kind.
const MAX_VALUES: usize = 24;
/// Nor is one whose values have come fewer times each, so far.
const REPEATS: usize = 3;
const MAX_KEYS: usize = 32;

#[derive(Clone)]
struct Field {
    key: u32,
    count: usize,
    values: Vec<u32>,
}

/// The values that the fields of one name's requests have had.
#[derive(Clone, Default)]
pub(super) struct Fields(Vec<Field>);

impl Fields {
    #[inline]
    pub fn learn(&mut self, fields: &[[u32; 2]]) {
        for &[key, value] in fields {
            let known = self.0.len();
            match self.0.iter_mut().find(|field| field.key == key) {
                Some(field) if field.values.len() <= MAX_VALUES => {
                    field.count += 1;
                    field.values.extend((!field.values.contains(&value)).then_some(value));
                }
                None if known < MAX_KEYS => {
                    self.0.push(Field { key, count: 1, values: vec![value] })
                }
                _ => {}
            }
        }
    }

    /// A hash of those that tell the kind, in any order, or zero if none does. A value that all have
    /// had so far tells nothing, so the first of each field is left out.
    #[inline]
    pub fn kind(&self, fields: &[[u32; 2]]) -> u64 {
        let tells = |[key, value]: &&[u32; 2]| {
            self.0.iter().find(|field| field.key == *key).is_some_and(|field| {
                let values = field.values.len();
                values <= MAX_VALUES && values * REPEATS <= field.count && field.values[0] != *value
            })
        };
        fields
            .iter()
            .filter(tells)
            .map(|field| FxBuildHasher.hash_one(field))
            .fold(0, u64::wrapping_add)
    }
}
