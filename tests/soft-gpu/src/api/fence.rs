//! `zeFence*`.

use std::sync::Arc;

use level_zero_sys::ze;

use super::queue::Queue;
use crate::ffi::{Handle, In, Out, entry_points};
use crate::signal::{Interval, Signal};

#[derive(Default)]
pub struct Fence {
    pub signal: Arc<Signal>,
}

entry_points! {
    fn create(_queue: Handle<Queue>, desc: In<ze::FenceDesc>, fence: Out<Handle<Fence>>) {
        let created = Fence::default();
        if desc.read()?.flags & ze::FENCE_FLAG_SIGNALED != 0 {
            created.signal.raise(Interval::now());
        }
        fence.create(created)
    }

    fn destroy(fence: Handle<Fence>) {
        fence.destroy()
    }

    fn host_synchronize(fence: Handle<Fence>, timeout_ns: u64) {
        fence.get()?.signal.wait(timeout_ns)
    }

    fn query_status(fence: Handle<Fence>) {
        fence.get()?.signal.poll().map(drop)
    }

    fn reset(fence: Handle<Fence>) {
        fence.get()?.signal.reset();
        Ok(())
    }
}
