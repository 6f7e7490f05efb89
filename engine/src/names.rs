//! The engine's copy of a process's name table.

use kernspan_model::{Attribute, Text, Value, intern, value_of};
use kernspan_probe::reader::{Malformed, Records};
use kernspan_probe::{Name, Value as Raw};

#[derive(Default)]
pub(crate) struct Names(Vec<Text>);

impl Names {
    pub fn push(&mut self, text: &[u8]) {
        self.0.push(intern(&String::from_utf8_lossy(text)));
    }

    pub fn by_id(&self, id: u32) -> Option<&Text> {
        self.0.get((id as usize).wrapping_sub(1))
    }

    pub fn text(&self, name: Name<'_>) -> Text {
        self.by_id(name.id).cloned().unwrap_or_else(|| owned_text(name.text))
    }

    /// Like [`text`](Self::text). Writing in place spares a stall on the returned value.
    #[inline(always)]
    pub fn assign(&self, place: &mut Text, name: Name<'_>) {
        match self.by_id(name.id) {
            Some(Text::Borrowed(text)) => *place = Text::Borrowed(text),
            _ => *place = self.text(name),
        }
    }

    /// Reads the next field into `attributes`. False if there is no room for it.
    #[inline(always)]
    pub fn read_field(
        &self,
        records: &mut Records<'_>,
        attributes: &mut Vec<Attribute>,
    ) -> Result<bool, Malformed> {
        let (key, value) = records.field()?;
        if matches!(value, Raw::Absent) {
            return Ok(true);
        }
        let place = match self.by_id(key.id) {
            Some(Text::Borrowed(key)) => value_of(attributes, Text::Borrowed(key)),
            _ => value_of(attributes, self.text(key)),
        };
        let Some(place) = place else { return Ok(false) };
        match value {
            Raw::Bool(flag) => *place = Value::Bool(flag),
            Raw::Int(number) => *place = Value::Int(number),
            Raw::Uint(number) => *place = number.into(),
            Raw::Float(number) => *place = Value::Float(number),
            Raw::Text(bytes) => *place = Value::Text(owned_text(bytes)),
            list => *place = any_value(Some(list)),
        }
        Ok(true)
    }
}

/// For lists and their items.
#[inline(never)]
fn any_value(raw: Option<Raw<'_>>) -> Value {
    match raw {
        None => Value::Empty,
        Some(Raw::Bool(flag)) => Value::Bool(flag),
        Some(Raw::Int(number)) => Value::Int(number),
        Some(Raw::Uint(number)) => number.into(),
        Some(Raw::Float(number)) => Value::Float(number),
        Some(Raw::Text(bytes)) => Value::Text(owned_text(bytes)),
        Some(list) => Value::List(list.items().into_iter().flatten().map(any_value).collect()),
    }
}

/// One invalid string would make a receiver refuse a whole request.
#[inline(always)]
fn owned_text(bytes: &[u8]) -> Text {
    match std::str::from_utf8(bytes) {
        Ok(text) => text.to_owned().into(),
        Err(_) => String::from_utf8_lossy(bytes).into_owned().into(),
    }
}
