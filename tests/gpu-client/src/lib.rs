//! A small safe Level Zero client, for tests and examples that forbid `unsafe`.
//!
//! It goes through Intel's real loader, so a tracer sees what it would see of any program. It has
//! no kernel code of its own: it launches the built-in kernels of [`kernspan_soft_gpu`], which
//! checks their arguments. Start the process with [`soft_gpu::environment`].
//!
//! ```no_run
//! use kernspan_gpu_client::{Arg, Gpu};
//!
//! let gpu = Gpu::open(0)?;
//! let mut stream = gpu.stream()?;
//! let x = gpu.buffer(8)?;
//! stream.upload(&x, &[-1.0_f32, 2.0])?;
//! stream.launch("relu", [1, 1, 1], &[Arg::Buffer(&x), Arg::U32(2)])?;
//! assert_eq!(stream.download::<f32>(&x)?, [0.0, 2.0]);
//! # Ok::<(), kernspan_gpu_client::Error>(())
//! ```

mod buffer;
mod error;
mod gpu;
mod kernel;
mod list;
mod loader;
mod queue;
pub mod soft_gpu;

pub use buffer::{Buffer, Element};
pub use error::{Error, Result};
pub use gpu::Gpu;
pub use kernel::Arg;
pub use list::{CommandList, Immediate, Recorder, Regular, Stream};
pub use queue::{Queue, Recording};
