//! What a task was made with.

use std::mem::MaybeUninit;
use std::ptr;

use kernspan_probe::{Field, Name, SpanContext, Value};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::batch::Member;

const MAX_QUICK: usize = 4;

/// The usual fields, a few of plain types under interned keys, in the form that the probe takes.
/// It is dropped with its task, so with the GIL.
pub struct QuickFields {
    len: usize,
    fields: [MaybeUninit<Field<'static>>; MAX_QUICK],
    /// For each field, null or a count of the string that its text lies in.
    owners: [MaybeUninit<*mut PyObject>; MAX_QUICK],
}

impl QuickFields {
    #[inline(always)]
    pub fn new() -> Self {
        let (fields, owners) = ([MaybeUninit::uninit(); _], [MaybeUninit::uninit(); _]);
        Self { len: 0, fields, owners }
    }

    /// False if the value is not plain, or there is no room.
    #[inline(always)]
    pub fn add(&mut self, key: Name<'static>, value: &Bound<'_, PyAny>) -> bool {
        let (object, class) = (value.as_ptr(), value.get_type_ptr());
        // SAFETY: each function gets a live object of its class. A string keeps its UTF-8 for as
        // long as it lives, which `push` sees to.
        let (value, owner) = unsafe {
            if class == &raw mut ffi::PyLong_Type {
                let mut overflow = 0;
                let number = ffi::PyLong_AsLongLongAndOverflow(object, &mut overflow);
                ((overflow == 0).then_some(Value::Int(number)), ptr::null_mut())
            } else if class == &raw mut ffi::PyUnicode_Type {
                let text = value.cast_unchecked::<PyString>().to_str().ok();
                (text.map(|text| Value::Text(&*ptr::from_ref(text.as_bytes()))), object)
            } else if class == &raw mut ffi::PyFloat_Type {
                (Some(Value::Float(ffi::PyFloat_AsDouble(object))), ptr::null_mut())
            } else {
                let is_bool = class == &raw mut ffi::PyBool_Type;
                (is_bool.then(|| Value::Bool(object == ffi::Py_True())), ptr::null_mut())
            }
        };
        value.is_some_and(|value| self.push((key, value), owner))
    }

    #[inline(always)]
    fn push(&mut self, field: Field<'static>, owner: *mut PyObject) -> bool {
        let has_room = self.len < MAX_QUICK;
        if has_room {
            if !owner.is_null() {
                // SAFETY: the caller has it alive, and has the GIL.
                unsafe { ffi::Py_IncRef(owner) };
            }
            self.fields[self.len].write(field);
            self.owners[self.len].write(owner);
            self.len += 1;
        }
        has_room
    }

    pub fn copy_from(&mut self, other: &Self) {
        for index in 0..other.len {
            // SAFETY: `push` wrote both.
            unsafe {
                self.push(other.fields[index].assume_init(), other.owners[index].assume_init())
            };
        }
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[Field<'_>] {
        // SAFETY: `push` wrote so many.
        unsafe { std::slice::from_raw_parts(self.fields.as_ptr().cast(), self.len) }
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        for owner in &self.owners[..std::mem::take(&mut self.len)] {
            // SAFETY: `push` wrote it, and took this count. Freeing a plain string runs no code.
            unsafe {
                if !owner.assume_init().is_null() {
                    ffi::Py_DecRef(owner.assume_init());
                }
            }
        }
    }
}

impl Drop for QuickFields {
    #[inline(always)]
    fn drop(&mut self) {
        self.clear();
    }
}

/// Any other arguments. They are read only if the task is recorded.
pub struct Arguments {
    pub name: Py<PyString>,
    pub fields: Vec<(Py<PyAny>, Py<PyAny>)>,
    pub parent: Option<SpanContext>,
    pub members: Vec<Py<Member>>,
}

impl Arguments {
    pub fn new(name: Py<PyString>) -> Self {
        Self { name, fields: Vec::new(), parent: None, members: Vec::new() }
    }

    pub fn copy(&self, py: Python<'_>) -> Self {
        let field =
            |(key, value): &(Py<PyAny>, Py<PyAny>)| (key.clone_ref(py), value.clone_ref(py));
        Self {
            name: self.name.clone_ref(py),
            fields: self.fields.iter().map(field).collect(),
            parent: self.parent,
            members: self.members.iter().map(|member| member.clone_ref(py)).collect(),
        }
    }
}
