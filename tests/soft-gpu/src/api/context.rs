//! `zeContext*`.

use level_zero_sys::ze;

use super::device::Device;
use super::driver::Driver;
use crate::ffi::{Handle, In, Out, entry_points};

/// Only an identity: all contexts share the process's memory.
pub struct Context;

entry_points! {
    fn create(driver: Handle<Driver>, desc: In<ze::ContextDesc>, context: Out<Handle<Context>>) {
        driver.get()?;
        desc.read()?;
        context.create(Context)
    }

    fn destroy(context: Handle<Context>) {
        context.destroy()
    }

    fn make_memory_resident(
        context: Handle<Context>,
        _device: Handle<Device>,
        _address: usize,
        _size: usize,
    ) {
        // All memory is resident.
        context.get().map(drop)
    }
}
