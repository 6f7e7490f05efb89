//! Command lists: streams, which run commands as they come, and recorders, which keep them.

use std::marker::PhantomData;
use std::ptr::{self, null_mut};
use std::sync::Arc;

use level_zero_sys::ze::{self, Header};

use crate::buffer::Allocation;
use crate::kernel::Kernels;
use crate::loader::call;
use crate::{Arg, Buffer, Element, Error, Gpu, Result};

pub(crate) const FOREVER: u64 = u64::MAX;
const NO_EVENT: ze::EventHandle = ze::EventHandle(null_mut());

pub(crate) const IN_ORDER_QUEUE: ze::CommandQueueDesc = ze::CommandQueueDesc {
    header: Header::new(ze::STRUCTURE_TYPE_COMMAND_QUEUE_DESC),
    ordinal: 0,
    index: 0,
    flags: ze::COMMAND_QUEUE_FLAG_IN_ORDER,
    mode: ze::COMMAND_QUEUE_MODE_ASYNCHRONOUS,
    priority: 0,
};

/// The mode of a [`Stream`].
pub enum Immediate {}
/// The mode of a [`Recorder`].
pub enum Regular {}

/// An immediate command list: each command starts once those before it end. Dropping it waits.
pub type Stream = CommandList<Immediate>;
/// A regular command list that is being recorded; see [`Recorder::finish`].
pub type Recorder = CommandList<Regular>;

/// An in-order list of commands for one device. Appending returns without waiting.
pub struct CommandList<Mode> {
    pub(crate) handle: ze::CommandListHandle,
    pub(crate) gpu: Gpu,
    kernels: Kernels,
    /// Memory that the commands may still use.
    in_use: Vec<Arc<Allocation>>,
    /// Whether a stream has commands that it has not waited for.
    running: bool,
    immediate: bool,
    mode: PhantomData<Mode>,
}

// SAFETY: a list and its kernels may be used by any one thread at a time.
unsafe impl<Mode> Send for CommandList<Mode> {}
// SAFETY: all that is done through a shared reference is to execute a closed list, which Level Zero
// allows from several threads.
unsafe impl<Mode> Sync for CommandList<Mode> {}

impl Gpu {
    /// Makes an immediate command list.
    pub fn stream(&self) -> Result<Stream> {
        CommandList::new(self, true, |handle| {
            let context = self.context.handle;
            // SAFETY: the context and device are alive, and both pointers outlive the call.
            unsafe {
                call!(CommandListCreateImmediate(context, self.device, &IN_ORDER_QUEUE, handle))
            }
        })
    }

    /// Begins a regular command list.
    pub fn recorder(&self) -> Result<Recorder> {
        let desc = ze::CommandListDesc {
            header: Header::new(ze::STRUCTURE_TYPE_COMMAND_LIST_DESC),
            command_queue_group_ordinal: 0,
            flags: ze::COMMAND_LIST_FLAG_IN_ORDER,
        };
        CommandList::new(self, false, |handle| {
            // SAFETY: the context and device are alive, and both pointers outlive the call.
            unsafe { call!(CommandListCreate(self.context.handle, self.device, &desc, handle)) }
        })
    }
}

impl<Mode> CommandList<Mode> {
    fn new(
        gpu: &Gpu,
        immediate: bool,
        create: impl FnOnce(&mut ze::CommandListHandle) -> Result,
    ) -> Result<Self> {
        let kernels = Kernels::new(gpu)?;
        let mut handle = ze::CommandListHandle::default();
        create(&mut handle)?;
        Ok(Self {
            handle,
            gpu: gpu.clone(),
            kernels,
            in_use: Vec::new(),
            running: false,
            immediate,
            mode: PhantomData,
        })
    }

    /// Copies `values`, which are not empty, to the start of `buffer`: one host-to-device copy.
    pub fn upload<T: Element>(&mut self, buffer: &Buffer, values: &[T]) -> Result {
        let staging = Allocation::staging(&self.gpu, size_of_val(values))?;
        // SAFETY: the staging memory is new, aligned, and as large as `values`.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), staging.pointer.cast(), values.len()) };
        self.append_copy(&buffer.0, &staging)
    }

    /// Copies all of `source` to the start of `destination`, which may be on another device.
    pub fn copy(&mut self, destination: &Buffer, source: &Buffer) -> Result {
        self.append_copy(&destination.0, &source.0)
    }

    /// Sets every element of `buffer` to `value`.
    pub fn fill<T: Element>(&mut self, buffer: &Buffer, value: T) -> Result {
        let (bytes, size) = (buffer.bytes(), size_of::<T>());
        if bytes % size != 0 {
            return Err(Error::Invalid(format!("cannot fill {bytes} bytes in steps of {size}")));
        }
        self.note_command([&buffer.0]);
        let (target, pattern) = (buffer.0.pointer, (&raw const value).cast());
        // SAFETY: the list keeps the buffer alive, and the driver copies the pattern in the call.
        unsafe {
            call!(CommandListAppendMemoryFill(
                self.handle,
                target,
                pattern,
                size,
                bytes,
                NO_EVENT,
                0,
                null_mut()
            ))
        }
    }

    /// Launches the kernel `name` in `groups` groups along x, y and z.
    ///
    /// The list keeps a kernel object for each name until it is dropped.
    pub fn launch(&mut self, name: &str, groups: [u32; 3], args: &[Arg<'_>]) -> Result {
        let kernel = self.kernels.prepare(name, args)?;
        self.note_command(args.iter().filter_map(|arg| match arg {
            Arg::Buffer(buffer) => Some(&buffer.0),
            _ => None,
        }));
        let [group_count_x, group_count_y, group_count_z] = groups;
        let groups = ze::GroupCount { group_count_x, group_count_y, group_count_z };
        // SAFETY: the list keeps the kernel and its buffers alive, and the only driver that accepts
        // our module refuses arguments that reach outside its allocations.
        unsafe {
            call!(CommandListAppendLaunchKernel(
                self.handle,
                kernel,
                &groups,
                NO_EVENT,
                0,
                null_mut()
            ))
        }
    }

    fn append_copy(&mut self, destination: &Arc<Allocation>, source: &Arc<Allocation>) -> Result {
        let (bytes, room) = (source.bytes, destination.bytes);
        if bytes > room {
            return Err(Error::Invalid(format!("cannot copy {bytes} bytes into {room}")));
        }
        self.note_command([destination, source]);
        let (to, from) = (destination.pointer, source.pointer);
        // SAFETY: both allocations hold `bytes`, and the list keeps them alive.
        unsafe {
            call!(CommandListAppendMemoryCopy(
                self.handle,
                to,
                from,
                bytes,
                NO_EVENT,
                0,
                null_mut()
            ))
        }
    }

    fn note_command<'a>(&mut self, uses: impl IntoIterator<Item = &'a Arc<Allocation>>) {
        self.in_use.extend(uses.into_iter().cloned());
        self.running = self.immediate;
    }

    fn wait(&mut self) -> Result {
        // SAFETY: the list is alive, and only an immediate one gets here.
        unsafe { call!(CommandListHostSynchronize(self.handle, FOREVER)) }?;
        self.running = false;
        self.in_use.clear();
        Ok(())
    }
}

impl Stream {
    /// Waits for every command so far.
    pub fn synchronize(&mut self) -> Result {
        self.wait()
    }

    /// Asks, without waiting, whether every command so far has finished.
    pub fn is_idle(&mut self) -> Result<bool> {
        // SAFETY: the list is alive and immediate.
        match unsafe { call!(CommandListHostSynchronize(self.handle, 0)) } {
            Err(Error::Call { status: ze::NOT_READY, .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Reads all of `buffer` after the commands so far: one device-to-host copy, and a wait.
    pub fn download<T: Element>(&mut self, buffer: &Buffer) -> Result<Vec<T>> {
        let staging = Allocation::staging(&self.gpu, buffer.bytes())?;
        self.append_copy(&staging, &buffer.0)?;
        self.wait()?;
        let len = staging.bytes / size_of::<T>();
        // SAFETY: the finished copy filled the aligned staging memory, and any bits make a `T`.
        Ok(unsafe { std::slice::from_raw_parts(staging.pointer.cast(), len) }.to_vec())
    }
}

impl<Mode> Drop for CommandList<Mode> {
    fn drop(&mut self) {
        // A wait with no time limit fails only if the device is lost, and then nothing runs.
        if self.running {
            let _ = self.wait();
        }
        // SAFETY: a stream has finished, and a queue holds each recording that it may be running.
        let _ = unsafe { call!(CommandListDestroy(self.handle)) };
    }
}
