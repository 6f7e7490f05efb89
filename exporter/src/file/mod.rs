//! Trace files. Off Linux nothing is recorded, and only conversions are written.

#[cfg(target_os = "linux")]
mod open;
#[cfg(target_os = "linux")]
mod previous;
#[cfg(target_os = "linux")]
mod recording;
#[cfg(target_os = "linux")]
mod session;
mod stream;

#[cfg(target_os = "linux")]
pub use session::{Opened, identity};
pub use stream::conversion;
