//! `zeMem*`.

use std::ffi::c_void;

use level_zero_sys::ze;

use super::context::Context;
use super::device::Device;
use super::driver::Driver;
use crate::ffi::{Handle, In, Out, Properties, Result, entry_points};
use crate::memory;

fn allocate(
    memory_type: u32,
    device_index: Option<u32>,
    size: usize,
    alignment: usize,
    pointer: &Out<*mut c_void>,
) -> Result {
    // Fails on a null `pointer` before there is anything to leak.
    pointer.write(std::ptr::null_mut())?;
    pointer.write(memory::allocate(memory_type, device_index, size, alignment)?)
}

entry_points! {
    fn alloc_shared(
        _context: Handle<Context>,
        _device_desc: In<ze::DeviceMemAllocDesc>,
        _host_desc: In<ze::HostMemAllocDesc>,
        size: usize,
        alignment: usize,
        device: Handle<Device>,
        pointer: Out<*mut c_void>,
    ) {
        let device_index = device.optional().map(|device| device.index);
        allocate(ze::MEMORY_TYPE_SHARED, device_index, size, alignment, &pointer)
    }

    fn alloc_device(
        _context: Handle<Context>,
        _desc: In<ze::DeviceMemAllocDesc>,
        size: usize,
        alignment: usize,
        device: Handle<Device>,
        pointer: Out<*mut c_void>,
    ) {
        allocate(ze::MEMORY_TYPE_DEVICE, Some(device.get()?.index), size, alignment, &pointer)
    }

    fn alloc_host(
        _context: Handle<Context>,
        _desc: In<ze::HostMemAllocDesc>,
        size: usize,
        alignment: usize,
        pointer: Out<*mut c_void>,
    ) {
        allocate(ze::MEMORY_TYPE_HOST, None, size, alignment, &pointer)
    }

    fn free(_context: Handle<Context>, address: usize) {
        memory::free(address)
    }

    fn get_alloc_properties(
        _context: Handle<Context>,
        address: usize,
        properties: Properties<ze::MemoryAllocationProperties>,
        device: Out<Handle<Device>>,
    ) {
        let (r#type, id, device_index) = match memory::containing(address) {
            Some(found) => (found.memory_type, found.id, found.device_index),
            None => (ze::MEMORY_TYPE_UNKNOWN, 0, None),
        };
        properties.describe(|header| ze::MemoryAllocationProperties {
            header,
            r#type,
            id,
            page_size: 4096,
        })?;
        let devices = &Driver::current()?.devices;
        let owner = device_index.map_or(Handle::NULL, |index| Handle::of(&devices[index as usize]));
        device.write_if_wanted(owner)
    }

    fn get_address_range(
        _context: Handle<Context>,
        address: usize,
        base: Out<usize>,
        size: Out<usize>,
    ) {
        let allocation = memory::containing(address).ok_or(ze::ERROR_INVALID_ARGUMENT)?;
        base.write_if_wanted(allocation.address)?;
        size.write_if_wanted(allocation.layout.size())
    }
}
