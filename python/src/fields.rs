//! Python's values as fields.

use kernspan_probe::{Field, MAX_TEXT, Value};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::names::Label;

/// A value that has been read, so that no Python code runs while its record is written.
pub enum Read {
    Scalar(Value<'static>),
    Text(PyBackedStr),
    Copied(String),
    Ints(Vec<u8>),
    Floats(Vec<u8>),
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
        Self::array(value).or_else(|| {
            Self::plain(&crate::support(value.py(), "plain").ok()?.call1((value,)).ok()?)
        })
    }

    fn array(value: &Bound<'_, PyAny>) -> Option<Self> {
        if !(value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>()) {
            return None;
        }
        let items = value.try_iter().ok()?.take(MAX_TEXT / 8).collect::<PyResult<Vec<_>>>().ok()?;
        let is_int = |item: &Bound<'_, PyAny>| item.is_exact_instance_of::<PyInt>();
        let bytes = |each: fn(&Bound<'_, PyAny>) -> Option<[u8; 8]>| {
            Some(items.iter().map(each).collect::<Option<Vec<_>>>()?.concat())
        };
        if items.iter().all(is_int) {
            bytes(|item| item.extract().ok().map(i64::to_ne_bytes)).map(Self::Ints)
        } else if items.iter().all(|item| is_int(item) || item.is_instance_of::<PyFloat>()) {
            bytes(|item| item.extract().ok().map(f64::to_ne_bytes)).map(Self::Floats)
        } else {
            None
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
