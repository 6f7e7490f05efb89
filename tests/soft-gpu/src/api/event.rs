//! `zeEventPool*` and `zeEvent*`. Every event keeps timestamps, whatever its pool's flags.

use std::sync::{Arc, Mutex};

use level_zero_sys::ze;

use super::context::Context;
use super::device::Device;
use crate::ffi::{Handle, In, Out, entry_points};
use crate::lock;
use crate::signal::{Interval, Signal};

pub struct Pool {
    context: Arc<Context>,
    flags: u32,
    counter_based: bool,
}

pub struct Event {
    pool: Arc<Pool>,
    signal: Mutex<Arc<Signal>>,
}

impl Event {
    pub fn signal(&self) -> Arc<Signal> {
        Arc::clone(&lock(&self.signal))
    }

    /// The signal for a job being submitted to raise. A counter-based event is reused without a
    /// reset, and from now on stands for that job alone.
    pub fn arm(&self) -> Arc<Signal> {
        let mut signal = lock(&self.signal);
        if self.pool.counter_based {
            *signal = Arc::default();
        }
        Arc::clone(&signal)
    }
}

/// # Safety
/// `header` begins a valid chain of extension structs.
unsafe fn has_extension(mut header: ze::Header, stype: ze::StructureType) -> bool {
    // SAFETY: each link of the chain is null or points to a struct that begins with a header.
    while let Some(next) = unsafe { header.next.cast::<ze::Header>().as_ref() } {
        if next.stype == stype {
            return true;
        }
        header = *next;
    }
    false
}

entry_points! {
    fn pool_create(
        context: Handle<Context>,
        desc: In<ze::EventPoolDesc>,
        _device_count: u32,
        _devices: In<Handle<Device>>,
        pool: Out<Handle<Pool>>,
    ) {
        let desc = desc.read()?;
        // SAFETY: the caller's descriptor, with its chain, is valid for the call.
        let counter_based = unsafe {
            has_extension(desc.header, ze::STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC)
        };
        pool.create(Pool { context: context.get()?, flags: desc.flags, counter_based })
    }

    fn pool_destroy(pool: Handle<Pool>) {
        pool.destroy()
    }

    fn pool_get_context_handle(pool: Handle<Pool>, context: Out<Handle<Context>>) {
        context.write(Handle::of(&pool.get()?.context))
    }

    fn pool_get_flags(pool: Handle<Pool>, flags: Out<u32>) {
        flags.write(pool.get()?.flags)
    }

    fn create(pool: Handle<Pool>, _desc: In<ze::EventDesc>, event: Out<Handle<Event>>) {
        let created = Event { pool: pool.get()?, signal: Mutex::default() };
        // A counter-based event that stands for no job yet counts as complete.
        if created.pool.counter_based {
            created.signal().raise(Interval::now());
        }
        event.create(created)
    }

    fn destroy(event: Handle<Event>) {
        event.destroy()
    }

    fn host_signal(event: Handle<Event>) {
        event.get()?.signal().raise(Interval::now());
        Ok(())
    }

    fn host_synchronize(event: Handle<Event>, timeout_ns: u64) {
        event.get()?.signal().wait(timeout_ns)
    }

    fn query_status(event: Handle<Event>) {
        event.get()?.signal().poll().map(drop)
    }

    fn host_reset(event: Handle<Event>) {
        event.get()?.signal().reset();
        Ok(())
    }

    fn query_kernel_timestamp(event: Handle<Event>, timestamps: Out<ze::KernelTimestampResult>) {
        timestamps.write(event.get()?.signal().poll()?.to_kernel_timestamps())
    }

    fn get_event_pool(event: Handle<Event>, pool: Out<Handle<Pool>>) {
        pool.write(Handle::of(&event.get()?.pool))
    }
}
