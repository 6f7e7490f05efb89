//! `zeCommandQueue*`.

use std::sync::Arc;

use level_zero_sys::ze;

use super::context::Context;
use super::device::Device;
use super::fence::Fence;
use super::list::List;
use crate::command::Job;
use crate::engine::Engine;
use crate::ffi::{Handle, In, Out, entry_points};

/// A queue is an engine that the program feeds with recorded lists.
pub type Queue = Engine;

entry_points! {
    fn create(
        _context: Handle<Context>,
        device: Handle<Device>,
        desc: In<ze::CommandQueueDesc>,
        queue: Out<Handle<Queue>>,
    ) {
        queue.create(Engine::start(device.get()?.index, desc.read()?)?)
    }

    fn destroy(queue: Handle<Queue>) {
        queue.destroy()
    }

    fn execute_command_lists(
        queue: Handle<Queue>,
        count: u32,
        lists: In<Handle<List>>,
        fence: Handle<Fence>,
    ) {
        let queue = queue.get()?;
        let mut jobs = Vec::new();
        // SAFETY: `count` is the length of `lists`.
        for list in unsafe { lists.objects(count) }? {
            jobs.extend(list.replay()?);
        }
        jobs.extend(fence.optional().map(|fence| Job::marker(Arc::clone(&fence.signal))));
        queue.submit(jobs)
    }

    fn synchronize(queue: Handle<Queue>, timeout_ns: u64) {
        queue.get()?.synchronize(timeout_ns)
    }

    fn get_ordinal(queue: Handle<Queue>, ordinal: Out<u32>) {
        ordinal.write(queue.get()?.ordinal)
    }

    fn get_index(queue: Handle<Queue>, index: Out<u32>) {
        index.write(queue.get()?.index)
    }
}
