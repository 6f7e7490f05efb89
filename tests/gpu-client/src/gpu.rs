//! Finding and opening a device.

use std::ptr;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use level_zero_sys::ze::{self, Header};

use crate::loader::call;
use crate::{Error, Result};

/// One driver's context. Its devices share it, so that they can copy to each other.
pub(crate) struct Context {
    pub handle: ze::ContextHandle,
    driver: ze::DriverHandle,
}

// SAFETY: Level Zero allows a context to be used by several threads at once.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    fn of(driver: ze::DriverHandle) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|context| context.strong_count() > 0);
        if let Some(found) = open.iter().filter_map(Weak::upgrade).find(|c| c.driver == driver) {
            return Ok(found);
        }
        let desc =
            ze::ContextDesc { header: Header::new(ze::STRUCTURE_TYPE_CONTEXT_DESC), flags: 0 };
        let mut handle = ze::ContextHandle::default();
        // SAFETY: the driver came from the loader, and both pointers are to locals.
        unsafe { call!(ContextCreate(driver, &desc, &mut handle)) }?;
        let context = Arc::new(Self { handle, driver });
        open.push(Arc::downgrade(&context));
        Ok(context)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything made in the context holds a reference to it, and so is gone.
        let _ = unsafe { call!(ContextDestroy(self.handle)) };
    }
}

/// An open device. Clones are cheap and can be shared between threads.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) context: Arc<Context>,
    pub(crate) device: ze::DeviceHandle,
}

// SAFETY: Level Zero allows a device to be used by several threads at once.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Initialises Level Zero and counts its GPUs.
    pub fn count() -> Result<usize> {
        Ok(devices()?.len())
    }

    /// Initialises Level Zero and opens the GPU at `index`.
    pub fn open(index: usize) -> Result<Self> {
        let devices = devices()?;
        let &(driver, device) = devices
            .get(index)
            .ok_or_else(|| Error::Invalid(format!("no device {index}: found {}", devices.len())))?;
        Ok(Self { context: Context::of(driver)?, device })
    }
}

fn devices() -> Result<Vec<(ze::DriverHandle, ze::DeviceHandle)>> {
    // SAFETY: `zeInit` may be called at any time, from any thread.
    unsafe { call!(Init(ze::INIT_FLAG_GPU_ONLY)) }?;
    let mut found = Vec::new();
    // SAFETY: `enumerate` passes null or an array of `count` elements.
    for driver in enumerate(|count, array| unsafe { call!(DriverGet(count, array)) })? {
        // SAFETY: as above, and the driver came from the loader.
        let devices = enumerate(|count, array| unsafe { call!(DeviceGet(driver, count, array)) })?;
        found.extend(devices.into_iter().map(|device| (driver, device)));
    }
    Ok(found)
}

/// Asks for a count, and then for that many handles.
fn enumerate<T: Clone + Default>(query: impl Fn(&mut u32, *mut T) -> Result) -> Result<Vec<T>> {
    let mut count = 0;
    query(&mut count, ptr::null_mut())?;
    let mut handles = vec![T::default(); count as usize];
    query(&mut count, handles.as_mut_ptr())?;
    handles.truncate(count as usize);
    Ok(handles)
}
