//! `zeCommandList*`, apart from appending.

use std::sync::{Arc, Mutex};

use level_zero_sys::ze;

use super::context::Context;
use super::device::Device;
use crate::command::{Command, Job};
use crate::engine::Engine;
use crate::ffi::{Handle, In, Out, Result, entry_points};
use crate::lock;

#[derive(Default)]
struct Recording {
    commands: Vec<Command>,
    closed: bool,
}

enum Mode {
    Immediate(Engine),
    Regular(Mutex<Recording>),
}

pub struct List {
    context: Arc<Context>,
    device: Arc<Device>,
    ordinal: u32,
    flags: u32,
    mode: Mode,
}

impl List {
    pub fn append(&self, command: Command) -> Result {
        match &self.mode {
            Mode::Immediate(engine) => engine.submit([command.to_job()]),
            Mode::Regular(recording) => {
                let mut recording = lock(recording);
                if recording.closed {
                    return Err(ze::ERROR_INVALID_ARGUMENT);
                }
                recording.commands.push(command);
                Ok(())
            }
        }
    }

    /// The jobs for one execution of a closed regular list.
    pub fn replay(&self) -> Result<Vec<Job>> {
        let Mode::Regular(recording) = &self.mode else {
            return Err(ze::ERROR_INVALID_COMMAND_LIST_TYPE);
        };
        let recording = lock(recording);
        if !recording.closed {
            return Err(ze::ERROR_INVALID_ARGUMENT);
        }
        Ok(recording.commands.iter().map(Command::to_job).collect())
    }

    fn engine(&self) -> Result<&Engine> {
        match &self.mode {
            Mode::Immediate(engine) => Ok(engine),
            Mode::Regular(_) => Err(ze::ERROR_INVALID_ARGUMENT),
        }
    }
}

entry_points! {
    fn create(
        context: Handle<Context>,
        device: Handle<Device>,
        desc: In<ze::CommandListDesc>,
        list: Out<Handle<List>>,
    ) {
        let desc = desc.read()?;
        list.create(List {
            context: context.get()?,
            device: device.get()?,
            ordinal: desc.command_queue_group_ordinal,
            flags: desc.flags,
            mode: Mode::Regular(Mutex::default()),
        })
    }

    fn create_immediate(
        context: Handle<Context>,
        device: Handle<Device>,
        desc: In<ze::CommandQueueDesc>,
        list: Out<Handle<List>>,
    ) {
        let (device, desc) = (device.get()?, desc.read()?);
        let in_order = desc.flags & ze::COMMAND_QUEUE_FLAG_IN_ORDER != 0;
        list.create(List {
            context: context.get()?,
            ordinal: desc.ordinal,
            flags: if in_order { ze::COMMAND_LIST_FLAG_IN_ORDER } else { 0 },
            mode: Mode::Immediate(Engine::start(device.index, desc)?),
            device,
        })
    }

    fn destroy(list: Handle<List>) {
        list.destroy()
    }

    fn close(list: Handle<List>) {
        if let Mode::Regular(recording) = &list.get()?.mode {
            lock(recording).closed = true;
        }
        Ok(())
    }

    fn reset(list: Handle<List>) {
        if let Mode::Regular(recording) = &list.get()?.mode {
            *lock(recording) = Recording::default();
        }
        Ok(())
    }

    fn host_synchronize(list: Handle<List>, timeout_ns: u64) {
        list.get()?.engine()?.synchronize(timeout_ns)
    }

    fn get_device_handle(list: Handle<List>, device: Out<Handle<Device>>) {
        device.write(Handle::of(&list.get()?.device))
    }

    fn get_context_handle(list: Handle<List>, context: Out<Handle<Context>>) {
        context.write(Handle::of(&list.get()?.context))
    }

    fn get_ordinal(list: Handle<List>, ordinal: Out<u32>) {
        ordinal.write(list.get()?.ordinal)
    }

    fn get_flags(list: Handle<List>, flags: Out<u32>) {
        flags.write(list.get()?.flags)
    }

    fn is_immediate(list: Handle<List>, answer: Out<bool>) {
        answer.write(list.get()?.engine().is_ok())
    }

    fn immediate_get_index(list: Handle<List>, index: Out<u32>) {
        index.write(list.get()?.engine()?.index)
    }

    fn immediate_get_flags(list: Handle<List>, flags: Out<u32>) {
        flags.write(list.get()?.engine()?.flags)
    }
}
