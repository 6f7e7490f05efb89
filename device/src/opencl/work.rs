//! What a command is, as far as its arguments tell.

use kernspan_opencl_sys::{self as cl, Handle, slot};
use kernspan_probe::{DeviceOp, KernelShape, Name};

use super::next;

pub(super) struct Work {
    pub op: DeviceOp,
    pub bytes: u64,
    pub shape: KernelShape,
    name_id: u32,
    /// Empty unless the name table is full.
    name_text: Box<[u8]>,
}

impl Work {
    fn new(op: DeviceOp, name: &[u8], bytes: usize) -> Self {
        let name_id = Name::shared(name).id;
        let name_text = if name_id == 0 { name.into() } else { Box::default() };
        Self { op, bytes: bytes as u64, shape: KernelShape::default(), name_id, name_text }
    }

    pub fn copy(name: &str, bytes: usize) -> Self {
        Self::new(DeviceOp::Copy, name.as_bytes(), bytes)
    }

    pub fn fill(bytes: usize) -> Self {
        Self::new(DeviceOp::Fill, b"fill", bytes)
    }

    /// It has a shape only if the program chose the size of its groups.
    ///
    /// # Safety
    ///
    /// The arguments must be those of a launch that the driver has accepted.
    pub unsafe fn kernel(
        kernel: Handle,
        dimensions: u32,
        global: *const usize,
        local: *const usize,
    ) -> Self {
        let named = |name: &[u8]| Self::new(DeviceOp::Kernel, name, 0);
        // SAFETY: the slot has this type, and the kernel is alive.
        let found = unsafe {
            next::with_text(
                next::function(slot::clGetKernelInfo),
                kernel,
                cl::KERNEL_FUNCTION_NAME,
                named,
            )
        };
        let mut work = found.unwrap_or_else(|| named(b"(unnamed)"));
        if !global.is_null() && !local.is_null() {
            let narrow = |count: usize| count.try_into().unwrap_or(u32::MAX);
            (work.shape.grid, work.shape.block) = ([1; 3], [1; 3]);
            for axis in 0..dimensions.min(3) as usize {
                // SAFETY: both lists have a size for each dimension.
                let (items, group) = unsafe { (*global.add(axis), *local.add(axis)) };
                work.shape.grid[axis] = narrow(items.div_ceil(group.max(1)));
                work.shape.block[axis] = narrow(group);
            }
        }
        work
    }

    pub fn name(&self) -> Name<'_> {
        Name { id: self.name_id, text: &self.name_text }
    }
}

/// The product of a region's three sides.
///
/// # Safety
///
/// The region must be that of a command that the driver has accepted.
pub(super) unsafe fn volume(region: *const [usize; 3]) -> usize {
    // SAFETY: the driver has read it too.
    unsafe { region.as_ref() }
        .map_or(0, |sides| sides.iter().fold(1, |all, side| side.saturating_mul(all)))
}

/// # Safety
///
/// As for [`volume`], and so must the image be.
pub(super) unsafe fn image_bytes(image: Handle, region: *const [usize; 3]) -> usize {
    // SAFETY: the key has this type, and the caller vouches for the arguments.
    unsafe {
        let element = next::info(slot::clGetImageInfo, image, cl::IMAGE_ELEMENT_SIZE);
        volume(region).saturating_mul(element.unwrap_or(0))
    }
}
