//! Allocations, and the addresses that commands read and write.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use level_zero_sys::ze;

use crate::ffi::Result;
use crate::lock;

pub const MAX_ALLOCATION: usize = 4 << 30;
const MIN_ALIGNMENT: usize = 64;

static BY_ADDRESS: Mutex<BTreeMap<usize, Arc<Allocation>>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub struct Allocation {
    pub address: usize,
    pub layout: Layout,
    pub id: u64,
    pub memory_type: u32,
    pub device_index: Option<u32>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `allocate` got this address with this layout, and nothing else frees it.
        unsafe { alloc::dealloc(self.address as *mut u8, self.layout) };
    }
}

pub fn allocate(
    memory_type: u32,
    device_index: Option<u32>,
    size: usize,
    alignment: usize,
) -> Result<*mut c_void> {
    if size == 0 || size > MAX_ALLOCATION {
        return Err(ze::ERROR_UNSUPPORTED_SIZE);
    }
    let layout = Layout::from_size_align(size, alignment.max(1))
        .and_then(|layout| layout.align_to(MIN_ALIGNMENT))
        .map_err(|_| ze::ERROR_UNSUPPORTED_ALIGNMENT)?;
    // SAFETY: the size is not zero.
    let pointer = unsafe { alloc::alloc_zeroed(layout) };
    if pointer.is_null() {
        return Err(ze::ERROR_OUT_OF_HOST_MEMORY);
    }
    let address = pointer as usize;
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let allocation = Allocation { address, layout, id, memory_type, device_index };
    lock(&BY_ADDRESS).insert(address, Arc::new(allocation));
    Ok(pointer.cast())
}

/// Forgets an allocation. Its memory lasts as long as a command refers to it.
pub fn free(address: usize) -> Result {
    let removed = lock(&BY_ADDRESS).remove(&address);
    removed.map(drop).ok_or(ze::ERROR_INVALID_ARGUMENT)
}

pub fn containing(address: usize) -> Option<Arc<Allocation>> {
    let allocations = lock(&BY_ADDRESS);
    let (base, allocation) = allocations.range(..=address).next_back()?;
    (address - base < allocation.layout.size()).then(|| Arc::clone(allocation))
}

/// Bytes that stay valid for as long as a command may use them.
///
/// No reference to them is ever made: regions may overlap, and Level Zero leaves it to the
/// program to order the commands of different queues.
pub struct Region {
    address: usize,
    len: usize,
    owner: Option<Arc<Allocation>>,
}

impl Region {
    /// A region inside one of the driver's allocations.
    pub fn allocated(address: usize, len: usize) -> Result<Self> {
        let owner = containing(address).ok_or(ze::ERROR_INVALID_ARGUMENT)?;
        if len > owner.layout.size() - (address - owner.address) {
            return Err(ze::ERROR_INVALID_SIZE);
        }
        Ok(Self { address, len, owner: Some(owner) })
    }

    /// A region inside an allocation, or else in the program's own memory.
    ///
    /// # Safety
    /// The program's own memory stays valid for `len` bytes whenever the region is used.
    pub unsafe fn anywhere(address: usize, len: usize) -> Result<Self> {
        match containing(address) {
            Some(_) => Self::allocated(address, len),
            None if address == 0 => Err(ze::ERROR_INVALID_NULL_POINTER),
            None => Ok(Self { address, len, owner: None }),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The letter for this kind of memory in the log.
    pub fn letter(&self) -> char {
        match self.owner.as_ref().map(|owner| owner.memory_type) {
            Some(ze::MEMORY_TYPE_HOST) => 'H',
            Some(ze::MEMORY_TYPE_DEVICE) => 'D',
            Some(ze::MEMORY_TYPE_SHARED) => 'S',
            _ => 'M',
        }
    }

    pub fn copy_from(&self, source: &Region) {
        let len = self.len.min(source.len);
        // SAFETY: both regions are valid for `len` bytes, and `copy` allows overlap.
        unsafe { std::ptr::copy(source.address as *const u8, self.address as *mut u8, len) };
    }

    /// Repeats `pattern`, which is not empty, over the region.
    pub fn fill(&self, pattern: &[u8]) {
        let block = pattern.repeat((self.len.min(4096) / pattern.len()).max(1));
        for offset in (0..self.len).step_by(block.len()) {
            let len = block.len().min(self.len - offset);
            let target = (self.address + offset) as *mut u8;
            // SAFETY: `offset + len` is inside the region, and `block` is a separate allocation.
            unsafe { target.copy_from_nonoverlapping(block.as_ptr(), len) };
        }
    }

    pub fn read_floats(&self) -> Vec<f32> {
        let mut floats = vec![0.0; self.len / size_of::<f32>()];
        let bytes = size_of_val(floats.as_slice());
        let target = floats.as_mut_ptr().cast::<u8>();
        // SAFETY: both are valid for `bytes` and separate, and any bits make an `f32`.
        unsafe { target.copy_from_nonoverlapping(self.address as *const u8, bytes) };
        floats
    }

    /// Writes `values` at the start of the region.
    pub fn write<T: Copy>(&self, values: &[T]) {
        let bytes = size_of_val(values);
        assert!(bytes <= self.len, "the values overrun their region");
        // SAFETY: the region is valid for `bytes`, and `values` is the driver's own memory.
        unsafe {
            (self.address as *mut u8).copy_from_nonoverlapping(values.as_ptr().cast(), bytes)
        };
    }
}
