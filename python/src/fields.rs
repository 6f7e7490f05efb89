//! Python's values as fields.

use kernspan_probe::{Field, Items, MAX_TEXT, Value};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::names::Label;
use crate::signals::try_call;

/// A value that has been read, so that no Python code runs while its record is written.
pub enum Read {
    Scalar(Value<'static>),
    Text(PyBackedStr),
    Copied(String),
    Ints(Vec<u8>),
    Floats(Vec<u8>),
    Items(Vec<u8>),
}

impl Read {
    /// `None` for Python's, which leaves the field out.
    #[inline]
    pub fn new(value: &Bound<'_, PyAny>) -> Option<Self> {
        Self::plain(value).or_else(|| Self::unusual(value))
    }

    #[inline]
    fn plain(value: &Bound<'_, PyAny>) -> Option<Self> {
        Some(if value.is_exact_instance_of::<PyInt>() {
            Self::Scalar(Value::Int(value.extract().ok()?))
        } else if let Ok(text) = value.cast_exact::<PyString>() {
            let backed = PyBackedStr::try_from(text.clone());
            backed.map_or_else(|_| Self::Copied(text.to_string_lossy().into_owned()), Self::Text)
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            Self::Scalar(Value::Float(number.value()))
        } else {
            Self::Scalar(Value::Bool(value.cast_exact::<PyBool>().ok()?.is_true()))
        })
    }

    #[cold]
    fn unusual(value: &Bound<'_, PyAny>) -> Option<Self> {
        if value.is_none() {
            return None;
        }
        if let Some(items) = Self::plain_items(value) {
            return Some(Self::list(&items));
        }
        let value = try_call(&crate::support(value.py(), "plain").ok()?, (value,))?;
        Self::plain(&value).or_else(|| Some(Self::list(&Self::plain_items(&value)?)))
    }

    /// The items of a list or a tuple, if each is plain or Python's `None`.
    fn plain_items(list: &Bound<'_, PyAny>) -> Option<Vec<Option<Self>>> {
        if !(list.is_instance_of::<PyTuple>() || list.is_instance_of::<PyList>()) {
            return None;
        }
        let (mut items, mut bytes) = (Vec::new(), 0);
        for item in list.try_iter().ok()? {
            let item = item.ok()?;
            let item = if item.is_none() { None } else { Some(Self::plain(&item)?) };
            bytes += match item {
                Some(Self::Scalar(Value::Int(_) | Value::Float(_))) => 8,
                _ => 1,
            };
            items.push(item);
            // The probe cuts what is too long, and counts that.
            if bytes > MAX_TEXT {
                break;
            }
        }
        Some(items)
    }

    /// OpenTelemetry wants a list to be of one type, so integers among floats become floats.
    fn list(items: &[Option<Self>]) -> Self {
        let values = || items.iter().map(|item| item.as_ref().map(Self::value));
        let is_number = |item| matches!(item, Value::Int(_) | Value::Float(_));
        let as_floats = values().flatten().all(is_number)
            && values().any(|item| matches!(item, Some(Value::Float(_))));
        let values = values().map(|item| match item {
            Some(Value::Int(number)) if as_floats => Some(Value::Float(number as f64)),
            item => item,
        });
        let numbers = values.clone().map(|item| match item? {
            Value::Int(number) => Some(number.to_ne_bytes()),
            Value::Float(number) => Some(number.to_ne_bytes()),
            _ => None,
        });
        match numbers.collect::<Option<Vec<_>>>() {
            Some(numbers) if as_floats => Self::Floats(numbers.into_flattened()),
            Some(numbers) => Self::Ints(numbers.into_flattened()),
            None => {
                let mut bytes = Vec::new();
                for item in values {
                    if bytes.len() <= MAX_TEXT {
                        Items::push(&mut bytes, item);
                    }
                }
                Self::Items(bytes)
            }
        }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Scalar(value) => *value,
            Self::Text(text) => Value::Text(text.as_bytes()),
            Self::Copied(text) => Value::Text(text.as_bytes()),
            Self::Ints(bytes) => Value::Ints(bytes),
            Self::Floats(bytes) => Value::Floats(bytes),
            Self::Items(bytes) => Value::Items(bytes),
        }
    }
}

#[derive(Default)]
pub struct Fields(SmallVec<[(Label, Read); 4]>);

impl Fields {
    pub fn from_keywords(keywords: Option<&Bound<'_, PyDict>>) -> Self {
        let mut fields = Self::default();
        for (key, value) in keywords.into_iter().flatten() {
            fields.add(&key, &value);
        }
        fields
    }

    #[inline]
    pub fn add(&mut self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) {
        if let (Ok(key), Some(value)) = (key.cast::<PyString>(), Read::new(value)) {
            self.0.push((Label::new(key), value));
        }
    }

    #[inline]
    pub fn lend<R>(&self, borrow: impl FnOnce(&[Field<'_>]) -> R) -> R {
        match &self.0[..] {
            [] => borrow(&[]),
            [(key, value)] => borrow(&[(key.name(), value.value())]),
            all => {
                let fields = all.iter().map(|(key, value)| (key.name(), value.value()));
                borrow(&fields.collect::<SmallVec<[_; 8]>>())
            }
        }
    }
}
