//! `zeKernel*`.

use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use level_zero_sys::ze;

use super::device::{MAX_ARGUMENTS_SIZE, MAX_GROUP_SIZE, SUBGROUP_SIZE};
use super::module::Module;
use crate::command::Operation;
use crate::ffi::{Handle, In, Out, Properties, Result, entry_points};
use crate::{builtins, lock};

const MAX_ARGUMENTS: u32 = MAX_ARGUMENTS_SIZE / 8;

pub struct Kernel {
    name: Arc<str>,
    arguments: Mutex<Vec<Vec<u8>>>,
}

impl Kernel {
    /// A launch with the arguments as they are now.
    pub fn to_operation(&self) -> Result<Operation> {
        Ok(Operation::Kernel {
            name: Arc::clone(&self.name),
            launch: builtins::bind(&self.name, &lock(&self.arguments))?,
        })
    }
}

entry_points! {
    fn create(module: Handle<Module>, desc: In<ze::KernelDesc>, kernel: Out<Handle<Kernel>>) {
        module.get()?;
        let name = desc.read()?.kernel_name;
        if name.is_null() {
            return Err(ze::ERROR_INVALID_NULL_POINTER);
        }
        // SAFETY: the descriptor's name is a C string that is valid for the call.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into();
        kernel.create(Kernel { name, arguments: Mutex::default() })
    }

    fn destroy(kernel: Handle<Kernel>) {
        kernel.destroy()
    }

    fn set_group_size(_kernel: Handle<Kernel>, x: u32, y: u32, z: u32) {
        match x.saturating_mul(y).saturating_mul(z) {
            1..=MAX_GROUP_SIZE => Ok(()),
            _ => Err(ze::ERROR_INVALID_ARGUMENT),
        }
    }

    fn suggest_group_size(
        _kernel: Handle<Kernel>,
        global_x: u32,
        _global_y: u32,
        _global_z: u32,
        x: Out<u32>,
        y: Out<u32>,
        z: Out<u32>,
    ) {
        // The size must divide the global size.
        x.write(1 << global_x.trailing_zeros().min(MAX_GROUP_SIZE.ilog2()))?;
        y.write(1)?;
        z.write(1)
    }

    fn set_argument_value(kernel: Handle<Kernel>, index: u32, size: usize, value: In<u8>) {
        if index >= MAX_ARGUMENTS {
            return Err(ze::ERROR_INVALID_KERNEL_ARGUMENT_INDEX);
        }
        // No value stands for a null pointer or for local memory.
        let size = if value.is_null() { 0 } else { size };
        // SAFETY: `size` is the length of `value`.
        let bytes = unsafe { value.to_vec(size) }?;
        let kernel = kernel.get()?;
        let mut arguments = lock(&kernel.arguments);
        let len = arguments.len().max(index as usize + 1);
        arguments.resize(len, Vec::new());
        arguments[index as usize] = bytes;
        Ok(())
    }

    fn set_indirect_access(kernel: Handle<Kernel>, _flags: u32) {
        // Every kernel can already reach all memory.
        kernel.get().map(drop)
    }

    fn get_properties(_kernel: Handle<Kernel>, properties: Properties<ze::KernelProperties>) {
        properties.describe(|header| ze::KernelProperties {
            header,
            // The true number is in the ignored module, and runtimes check indices against this.
            num_kernel_args: MAX_ARGUMENTS,
            required_group_size_x: 0,
            required_group_size_y: 0,
            required_group_size_z: 0,
            required_num_sub_groups: 0,
            required_subgroup_size: 0,
            max_subgroup_size: SUBGROUP_SIZE,
            max_num_subgroups: MAX_GROUP_SIZE / SUBGROUP_SIZE,
            local_mem_size: 0,
            private_mem_size: 0,
            spill_mem_size: 0,
            uuid: [0; 32],
        })
    }

    fn get_name(kernel: Handle<Kernel>, size: *mut usize, name: *mut u8) {
        let kernel = kernel.get()?;
        // SAFETY: `size` is null or valid for the call.
        let size = unsafe { size.as_mut() }.ok_or(ze::ERROR_INVALID_NULL_POINTER)?;
        if name.is_null() || *size == 0 {
            *size = kernel.name.len() + 1;
            return Ok(());
        }
        let len = kernel.name.len().min(*size - 1);
        // SAFETY: `name` has room for `*size` bytes, which is more than `len`.
        unsafe {
            name.copy_from_nonoverlapping(kernel.name.as_ptr(), len);
            name.add(len).write(0);
        }
        *size = len + 1;
        Ok(())
    }
}
