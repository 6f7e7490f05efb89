//! Replaying recorded command lists.

use std::sync::Arc;

use level_zero_sys::ze;

use crate::list::{FOREVER, IN_ORDER_QUEUE};
use crate::loader::call;
use crate::{Error, Gpu, Recorder, Result};

/// A closed command list, which a [`Queue`] can run many times.
#[derive(Clone)]
pub struct Recording(Arc<Recorder>);

impl Recorder {
    /// Closes the list. Its uploads repeat the values that they were recorded with.
    pub fn finish(self) -> Result<Recording> {
        // SAFETY: the list is alive, and this thread owns it.
        unsafe { call!(CommandListClose(self.handle)) }?;
        Ok(Recording(Arc::new(self)))
    }
}

/// A command queue. Dropping it waits.
pub struct Queue {
    handle: ze::CommandQueueHandle,
    running: Vec<Recording>,
    gpu: Gpu,
}

// SAFETY: a queue may be used by any one thread at a time.
unsafe impl Send for Queue {}

impl Gpu {
    /// Makes a command queue.
    pub fn queue(&self) -> Result<Queue> {
        let mut handle = ze::CommandQueueHandle::default();
        let context = self.context.handle;
        // SAFETY: the context and device are alive, and both pointers outlive the call.
        unsafe { call!(CommandQueueCreate(context, self.device, &IN_ORDER_QUEUE, &mut handle)) }?;
        Ok(Queue { handle, running: Vec::new(), gpu: self.clone() })
    }
}

impl Queue {
    /// Starts `recording` after the work before it, without waiting.
    pub fn execute(&mut self, recording: &Recording) -> Result {
        if recording.0.gpu.device != self.gpu.device {
            return Err(Error::Invalid("the recording is for another device".into()));
        }
        self.running.push(recording.clone());
        let (mut list, no_fence) = (recording.0.handle, ze::FenceHandle::default());
        // SAFETY: the list is closed, and the queue keeps it alive until it has run.
        unsafe { call!(CommandQueueExecuteCommandLists(self.handle, 1, &mut list, no_fence)) }
    }

    /// Waits for every recording so far.
    pub fn synchronize(&mut self) -> Result {
        // SAFETY: the queue is alive.
        unsafe { call!(CommandQueueSynchronize(self.handle, FOREVER)) }?;
        self.running.clear();
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !self.running.is_empty() {
            let _ = self.synchronize();
        }
        // SAFETY: the queue has finished, or its device is lost.
        let _ = unsafe { call!(CommandQueueDestroy(self.handle)) };
    }
}
