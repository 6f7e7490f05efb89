//! `zeModule*`.

use level_zero_sys::ze;

use super::context::Context;
use super::device::Device;
use crate::ffi::{Handle, In, Out, Properties, entry_points};

/// Its code is ignored: every module has a kernel of every name.
pub struct Module;

/// Always empty, since nothing is built.
pub struct BuildLog;

entry_points! {
    fn create(
        _context: Handle<Context>,
        _device: Handle<Device>,
        desc: In<ze::ModuleDesc>,
        module: Out<Handle<Module>>,
        build_log: Out<Handle<BuildLog>>,
    ) {
        desc.read()?;
        module.create(Module)?;
        if build_log.is_null() { Ok(()) } else { build_log.create(BuildLog) }
    }

    fn destroy(module: Handle<Module>) {
        module.destroy()
    }

    fn get_properties(_module: Handle<Module>, properties: Properties<ze::ModuleProperties>) {
        properties.describe(|header| ze::ModuleProperties { header, flags: 0 })
    }

    fn build_log_destroy(build_log: Handle<BuildLog>) {
        build_log.destroy()
    }
}
