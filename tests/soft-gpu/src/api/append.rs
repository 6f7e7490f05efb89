//! `zeCommandListAppend*`.

use std::sync::Arc;

use level_zero_sys::ze;

use super::device::MAX_FILL_PATTERN;
use super::event::Event;
use super::kernel::Kernel;
use super::list::List;
use crate::command::{Command, Operation};
use crate::ffi::{Handle, In, Result, entry_points};
use crate::memory::Region;

fn append(
    list: Handle<List>,
    operation: Operation,
    signal: Option<Arc<Event>>,
    waits: Vec<Arc<Event>>,
) -> Result {
    list.get()?.append(Command { operation: Arc::new(operation), waits, signal })
}

/// Defines entry points that begin with a list and end with an event to signal and events to wait
/// for. Each body takes the arguments in between and yields the operation.
macro_rules! operations {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        entry_points! {$(
            fn $name(
                list: Handle<List>,
                $($argument: $type,)*
                signal: Handle<Event>,
                wait_count: u32,
                waits: In<Handle<Event>>,
            ) {
                // SAFETY: `wait_count` is the length of `waits`.
                let waits = unsafe { waits.objects(wait_count) }?;
                append(list, $body, signal.optional(), waits)
            }
        )*}
    };
}

operations! {
    fn barrier() {
        Operation::Barrier
    }

    fn launch_kernel(kernel: Handle<Kernel>, groups: In<ze::GroupCount>) {
        groups.read()?;
        kernel.get()?.to_operation()?
    }

    fn memory_copy(destination: usize, source: usize, size: usize) {
        // SAFETY: the program keeps both ranges valid until the command has run.
        unsafe {
            Operation::Copy {
                destination: Region::anywhere(destination, size)?,
                source: Region::anywhere(source, size)?,
            }
        }
    }

    fn memory_fill(destination: usize, pattern: In<u8>, pattern_size: usize, size: usize) {
        if !pattern_size.is_power_of_two() || pattern_size > MAX_FILL_PATTERN {
            return Err(ze::ERROR_INVALID_SIZE);
        }
        // SAFETY: the program keeps the range valid until the command has run, and `pattern_size`
        // is the length of `pattern`.
        unsafe {
            Operation::Fill {
                destination: Region::anywhere(destination, size)?,
                pattern: pattern.to_vec(pattern_size)?,
            }
        }
    }

    fn write_global_timestamp(destination: usize) {
        // SAFETY: the program keeps the word valid until the command has run.
        Operation::WriteTimestamp(unsafe { Region::anywhere(destination, size_of::<u64>()) }?)
    }

    fn query_kernel_timestamps(
        count: u32,
        events: In<Handle<Event>>,
        destination: usize,
        offsets: In<usize>,
    ) {
        const SIZE: usize = size_of::<ze::KernelTimestampResult>();
        // SAFETY: `count` is the length of `events`.
        let events = unsafe { events.objects(count) }?;
        let offsets = if offsets.is_null() {
            (0..events.len()).map(|index| index * SIZE).collect()
        } else {
            // SAFETY: `count` is also the length of `offsets`.
            unsafe { offsets.to_vec(events.len()) }?
        };
        let queries = events.into_iter().zip(offsets).map(|(event, offset)| {
            // SAFETY: the program keeps each result's place valid until the command has run.
            Ok((event, unsafe { Region::anywhere(destination + offset, SIZE) }?))
        });
        Operation::QueryTimestamps(queries.collect::<Result<_>>()?)
    }
}

entry_points! {
    fn signal_event(list: Handle<List>, event: Handle<Event>) {
        append(list, Operation::Barrier, Some(event.get()?), Vec::new())
    }

    fn wait_on_events(list: Handle<List>, count: u32, events: In<Handle<Event>>) {
        // SAFETY: `count` is the length of `events`.
        append(list, Operation::Barrier, None, unsafe { events.objects(count) }?)
    }

    fn event_reset(list: Handle<List>, event: Handle<Event>) {
        append(list, Operation::ResetEvent(event.get()?), None, Vec::new())
    }
}
