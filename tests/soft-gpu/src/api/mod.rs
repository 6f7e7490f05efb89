//! The entry points: one module for each kind of Level Zero object.

pub mod append;
pub mod context;
pub mod device;
pub mod driver;
pub mod event;
pub mod fence;
pub mod kernel;
pub mod list;
pub mod mem;
pub mod module;
pub mod queue;
