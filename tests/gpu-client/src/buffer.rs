//! Memory from the driver.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use level_zero_sys::ze::{self, Header};

use crate::gpu::Context;
use crate::loader::call;
use crate::{Gpu, Result};

const ALIGNMENT: usize = 64;

/// A number that can be moved to and from a device: it has no padding and no invalid bits.
pub trait Element: sealed::Sealed + Copy {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty)*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {}
    )*};
}

elements!(u8 i32 u32 i64 u64 f32 f64);

pub(crate) struct Allocation {
    pub pointer: *mut c_void,
    pub bytes: usize,
    context: Arc<Context>,
}

// SAFETY: an allocation belongs to no thread, and the host touches only staging memory, while one
// list owns it and no command uses it.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Host memory that the device can reach.
    pub fn staging(gpu: &Gpu, bytes: usize) -> Result<Arc<Self>> {
        let header = Header::new(ze::STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        let desc = ze::HostMemAllocDesc { header, flags: 0 };
        let context = Arc::clone(&gpu.context);
        let mut pointer = ptr::null_mut();
        // SAFETY: the context is alive, and both pointers are to locals.
        unsafe { call!(MemAllocHost(context.handle, &desc, bytes, ALIGNMENT, &mut pointer)) }?;
        Ok(Arc::new(Self { pointer, bytes, context }))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: a list holds a reference to each allocation that its commands may still use.
        let _ = unsafe { call!(MemFree(self.context.handle, self.pointer)) };
    }
}

/// Device memory. Clones refer to the same bytes, which are freed once no command needs them.
///
/// Synchronise one stream before another uses what it wrote; else the contents are unspecified.
#[derive(Clone)]
pub struct Buffer(pub(crate) Arc<Allocation>);

impl Buffer {
    /// The size in bytes.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }
}

impl Gpu {
    /// Allocates `bytes` of device memory; not zero.
    pub fn buffer(&self, bytes: usize) -> Result<Buffer> {
        let header = Header::new(ze::STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
        let desc = ze::DeviceMemAllocDesc { header, flags: 0, ordinal: 0 };
        let context = Arc::clone(&self.context);
        let mut pointer = ptr::null_mut();
        // SAFETY: the context and device are alive, and both pointers are to locals.
        unsafe {
            call!(MemAllocDevice(
                context.handle,
                &desc,
                bytes,
                ALIGNMENT,
                self.device,
                &mut pointer
            ))
        }?;
        Ok(Buffer(Arc::new(Allocation { pointer, bytes, context })))
    }
}
