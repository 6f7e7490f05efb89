//! Kernels by name, and their arguments.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;

use level_zero_sys::ze::{self, Header};

use crate::loader::call;
use crate::{Buffer, Error, Gpu, Result};

/// Not a real binary: the software GPU ignores it, and any other driver refuses it.
const MODULE: &[u8] = b"kernspan software GPU built-ins";

/// A kernel's argument.
#[derive(Clone, Copy)]
pub enum Arg<'a> {
    /// The address of device memory.
    Buffer(&'a Buffer),
    /// A size or a count.
    U32(u32),
    /// A duration or another wide number.
    U64(u64),
    /// A factor.
    F32(f32),
}

impl Arg<'_> {
    fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Buffer(buffer) => (buffer.0.pointer as usize).to_ne_bytes().into(),
            Self::U32(value) => value.to_ne_bytes().into(),
            Self::U64(value) => value.to_ne_bytes().into(),
            Self::F32(value) => value.to_ne_bytes().into(),
        }
    }
}

/// One list's kernels. A kernel holds its arguments, so lists cannot share them.
pub(crate) struct Kernels {
    module: ze::ModuleHandle,
    /// Keyed by the number of arguments too, so that none is left over from an earlier launch.
    created: HashMap<(String, usize), ze::KernelHandle>,
    _gpu: Gpu,
}

impl Kernels {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let desc = ze::ModuleDesc {
            header: Header::new(ze::STRUCTURE_TYPE_MODULE_DESC),
            format: ze::MODULE_FORMAT_NATIVE,
            input_size: MODULE.len(),
            input_module: MODULE.as_ptr(),
            build_flags: c"".as_ptr(),
            constants: ptr::null(),
        };
        let mut module = ze::ModuleHandle::default();
        // SAFETY: the context and device are alive, and the descriptor points to static data.
        unsafe {
            call!(ModuleCreate(gpu.context.handle, gpu.device, &desc, &mut module, ptr::null_mut()))
        }?;
        Ok(Self { module, created: HashMap::new(), _gpu: gpu.clone() })
    }

    /// The kernel of this name, with `args` set.
    pub fn prepare(&mut self, name: &str, args: &[Arg<'_>]) -> Result<ze::KernelHandle> {
        let key = (name.to_owned(), args.len());
        let kernel = match self.created.get(&key) {
            Some(&kernel) => kernel,
            None => {
                let kernel = self.create(name)?;
                self.created.insert(key, kernel);
                // SAFETY: the kernel is alive, and no other thread has it.
                unsafe { call!(KernelSetGroupSize(kernel, 1, 1, 1)) }?;
                kernel
            }
        };
        for (index, arg) in (0..).zip(args) {
            let bytes = arg.to_bytes();
            // SAFETY: as above, and the driver copies the value during the call.
            unsafe {
                call!(KernelSetArgumentValue(kernel, index, bytes.len(), bytes.as_ptr().cast()))
            }?;
        }
        Ok(kernel)
    }

    fn create(&self, name: &str) -> Result<ze::KernelHandle> {
        let name = CString::new(name)
            .map_err(|_| Error::Invalid(format!("the kernel name {name:?} contains a NUL")))?;
        let desc = ze::KernelDesc {
            header: Header::new(ze::STRUCTURE_TYPE_KERNEL_DESC),
            flags: 0,
            kernel_name: name.as_ptr(),
        };
        let mut kernel = ze::KernelHandle::default();
        // SAFETY: the module is alive, and all pointers are to locals.
        unsafe { call!(KernelCreate(self.module, &desc, &mut kernel)) }?;
        Ok(kernel)
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        for &kernel in self.created.values() {
            // SAFETY: the list that launched it has finished and is destroyed.
            let _ = unsafe { call!(KernelDestroy(kernel)) };
        }
        // SAFETY: its kernels are gone.
        let _ = unsafe { call!(ModuleDestroy(self.module)) };
    }
}
