//! Typed views of the C arguments, which keep `unsafe` out of the entry points.
//!
//! Each has the ABI of a pointer. Apart from handles to new objects, their values come only from
//! the caller of an entry point, whom the Level Zero specification obliges to pass either null or
//! a pointer that is valid for the call. The safety comments below rest on that.

use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use level_zero_sys::ze::{self, Header, Status};

pub type Result<T = ()> = std::result::Result<T, Status>;

/// Defines C entry points whose bodies return a [`Result`], and which never unwind.
macro_rules! entry_points {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        pub(crate) unsafe extern "C" fn $name(
            $($argument: $type),*
        ) -> level_zero_sys::ze::Status {
            $crate::ffi::status_of(|| $body)
        }
    )*};
}
pub(crate) use entry_points;

pub fn status_of(body: impl FnOnce() -> Result) -> Status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => ze::SUCCESS,
        Ok(Err(status)) => status,
        Err(_) => ze::ERROR_UNKNOWN,
    }
}

/// A Level Zero handle: a pointer into an `Arc`.
#[repr(transparent)]
pub struct Handle<T>(*const T);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> Handle<T> {
    pub const NULL: Self = Self(std::ptr::null());

    /// The handle of an object that something else keeps alive.
    pub fn of(object: &Arc<T>) -> Self {
        Self(Arc::as_ptr(object))
    }

    pub fn get(self) -> Result<Arc<T>> {
        self.optional().ok_or(ze::ERROR_INVALID_NULL_HANDLE)
    }

    pub fn optional(self) -> Option<Arc<T>> {
        (!self.0.is_null()).then(|| {
            // SAFETY: a handle that is not destroyed points into a live `Arc<T>`, whose count
            // `ManuallyDrop` leaves as it is.
            let borrowed = ManuallyDrop::new(unsafe { Arc::from_raw(self.0) });
            Arc::clone(&borrowed)
        })
    }

    /// Gives up the reference made by [`Out::create`].
    pub fn destroy(self) -> Result {
        if self.0.is_null() {
            return Err(ze::ERROR_INVALID_NULL_HANDLE);
        }
        // SAFETY: the handle came from `Arc::into_raw`, and the caller destroys it only once.
        drop(unsafe { Arc::from_raw(self.0) });
        Ok(())
    }
}

/// A value or an array to read.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn read(self) -> Result<T> {
        // SAFETY: the pointer is null or valid for the call.
        unsafe { self.0.as_ref() }.copied().ok_or(ze::ERROR_INVALID_NULL_POINTER)
    }

    /// # Safety
    /// `len` is the length that the caller gave for this array.
    pub unsafe fn to_vec(self, len: usize) -> Result<Vec<T>> {
        if len == 0 {
            return Ok(Vec::new());
        }
        if self.is_null() {
            return Err(ze::ERROR_INVALID_NULL_POINTER);
        }
        // SAFETY: the pointer is not null, and is valid for `len` elements.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) }.to_vec())
    }
}

impl<T> In<Handle<T>> {
    /// # Safety
    /// `count` is the length that the caller gave for this array.
    pub unsafe fn objects(self, count: u32) -> Result<Vec<Arc<T>>> {
        // SAFETY: the same condition as this function's.
        let handles = unsafe { self.to_vec(count as usize) }?;
        handles.into_iter().map(Handle::get).collect()
    }
}

/// A value or an array to write.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    fn pointer(&self) -> Result<*mut T> {
        if self.is_null() {
            return Err(ze::ERROR_INVALID_NULL_POINTER);
        }
        Ok(self.0)
    }

    pub fn write(&self, value: T) -> Result {
        // SAFETY: the pointer is not null, so it is valid for the call.
        unsafe { self.pointer()?.write(value) };
        Ok(())
    }

    pub fn write_if_wanted(&self, value: T) -> Result {
        if self.is_null() { Ok(()) } else { self.write(value) }
    }
}

impl<T> Out<Handle<T>> {
    /// Hands the caller a new object, which lives at least until [`Handle::destroy`].
    pub fn create(&self, object: T) -> Result {
        self.pointer()?;
        self.write(Handle(Arc::into_raw(Arc::new(object))))
    }
}

/// A property struct, which begins with a [`Header`] that the caller has filled in.
#[repr(transparent)]
pub struct Properties<T>(Out<T>);

impl<T> Properties<T> {
    pub fn describe(&self, describe: impl FnOnce(Header) -> T) -> Result {
        // SAFETY: the pointer is not null, and a property struct begins with its header.
        let header = unsafe { self.0.pointer()?.cast::<Header>().read() };
        self.0.write(describe(header))
    }

    /// Answers a query for an array of property structs that has one element.
    pub fn describe_one(&self, count: &Count, describe: impl FnOnce(Header) -> T) -> Result {
        match count.negotiate(1, !self.0.is_null())? {
            0 => Ok(()),
            _ => self.describe(describe),
        }
    }
}

/// The count of an array query: the array's capacity on the way in, and its length on the way out.
#[repr(transparent)]
pub struct Count(Out<u32>);

impl Count {
    /// Returns how many elements to write: none if the caller asks only for the count.
    fn negotiate(&self, available: usize, has_array: bool) -> Result<usize> {
        // SAFETY: the pointer is not null, so it is valid for the call.
        let capacity = unsafe { self.0.pointer()?.read() } as usize;
        let wants_elements = has_array && capacity > 0;
        let length = if wants_elements { capacity.min(available) } else { available };
        self.0.write(length as u32)?;
        Ok(if wants_elements { length } else { 0 })
    }

    /// # Safety
    /// `array` is the argument that this count belongs to.
    pub unsafe fn list<T: Copy>(&self, array: &Out<T>, items: &[T]) -> Result {
        let length = self.negotiate(items.len(), !array.is_null())?;
        for (index, item) in items[..length].iter().enumerate() {
            // SAFETY: `length` is at most the capacity that the caller gave.
            unsafe { array.0.add(index).write(*item) };
        }
        Ok(())
    }

    pub fn list_nothing(&self) -> Result {
        self.0.write(0)
    }
}

/// A fixed-size C string, cut to fit.
pub fn c_text(text: &str) -> [c_char; 256] {
    let mut array = [0; 256];
    for (slot, byte) in array[..255].iter_mut().zip(text.bytes()) {
        *slot = byte as c_char;
    }
    array
}
