//! A row for each pair of a group and a name.

use kernspan_model::Text;
use rustc_hash::FxHashMap;

use crate::Durations;

/// Names that are made at run time could be endless. Those past this share a row.
const MAX_ROWS: usize = 10_000;
const OTHERS: &str = "(other names)";

#[derive(Clone, Default)]
pub(super) struct Row {
    pub group: Text,
    pub name: Text,
    pub durations: Durations,
    /// Of markers: their time in child markers, and the device time beneath them.
    pub in_children: u64,
    pub device: u64,
    /// Of device operations.
    pub bytes: u64,
    pub operation: Text,
}

#[derive(Clone, Default)]
pub(super) struct Rows {
    pub all: Vec<Row>,
    /// Static texts are found by where they are, without reading them.
    by_address: FxHashMap<[usize; 4], u32>,
    by_text: FxHashMap<Text, FxHashMap<Text, u32>>,
    /// By the operation, and the index of the name's row.
    by_operation: FxHashMap<(Text, u32), u32>,
}

impl Rows {
    #[inline]
    pub fn index(&mut self, group: &Text, name: &Text) -> u32 {
        let (Text::Borrowed(a), Text::Borrowed(b)) = (group, name) else {
            return self.index_by_text(group, name);
        };
        let address = [a.as_ptr().addr(), a.len(), b.as_ptr().addr(), b.len()];
        if let Some(index) = self.by_address.get(&address) {
            return *index;
        }
        let index = self.index_by_text(group, name);
        if self.by_address.len() < 2 * MAX_ROWS {
            self.by_address.insert(address, index);
        }
        index
    }

    /// That of one operation among the kernels of a name.
    pub fn index_within(&mut self, name: u32, operation: &Text) -> u32 {
        let key = (operation.clone(), name);
        if self.all.len() >= MAX_ROWS && !self.by_operation.contains_key(&key) {
            return name;
        }
        *self.by_operation.entry(key).or_insert_with(|| {
            let Row { group, name, .. } = &self.all[name as usize];
            let (group, name, operation) = (group.clone(), name.clone(), operation.clone());
            self.all.push(Row { group, name, operation, ..Row::default() });
            self.all.len() as u32 - 1
        })
    }

    fn index_by_text(&mut self, group: &Text, name: &Text) -> u32 {
        let names = self.by_text.get(group);
        if let Some(index) = names.and_then(|names| names.get(name)) {
            return *index;
        }
        let others = Text::Borrowed(OTHERS);
        if self.all.len() >= MAX_ROWS && !(*name == others && (names.is_some() || *group == others))
        {
            return self.index_by_text(if names.is_some() { group } else { &others }, &others);
        }
        let index = self.all.len() as u32;
        self.by_text.entry(group.clone()).or_default().insert(name.clone(), index);
        self.all.push(Row { group: group.clone(), name: name.clone(), ..Row::default() });
        index
    }

    /// The most time first, and equal times by name, so that the order of spans does not show.
    pub fn sorted(mut self) -> Vec<Row> {
        self.all.retain(|row| row.durations.count() > 0);
        self.all.sort_by(|a, b| {
            let by_time = b.durations.total().cmp(&a.durations.total());
            by_time.then_with(|| {
                (&a.group, &a.name, &a.operation).cmp(&(&b.group, &b.name, &b.operation))
            })
        });
        self.all
    }
}
