//! Files that are only appended to.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use kernspan_formats::{FileFormat, FileOptions};
use kernspan_model::Sink;
use kernspan_probe::os::GuardedFd;

use crate::delivery::{self, Failure, Transport};
use crate::queue::QueuePolicy;

pub(super) const MESSAGE_BYTES: usize = 1 << 20;
pub(super) const QUEUE_MIB: usize = 32;
/// How long a write may go on past the shutdown's deadline. An exit in the middle of one would leave
/// half a message.
pub(super) const WRITE_GRACE: Duration = Duration::from_millis(500);

/// The sink for spans from another file, which can wait, so none is dropped.
pub fn conversion(
    path: &Path,
    file: File,
    format: FileFormat,
    options: FileOptions,
) -> io::Result<Box<dyn Sink>> {
    let policy = QueuePolicy { is_upload: true, ..QueuePolicy::of_mib(QUEUE_MIB) };
    let streams = vec![Stream(GuardedFd::renumbered(file), format)];
    let queue = delivery::start(path.display().to_string(), streams, policy)?;
    let options = FileOptions { message_bytes: MESSAGE_BYTES, is_conversion: true, ..options };
    Ok((format.sink)(queue, options))
}

/// A file that is only appended to, and never renamed or capped: a pipe, a device, what the program's
/// output is redirected to, or a conversion's temporary file.
pub(super) struct Stream(pub GuardedFd<File>, pub FileFormat);

impl Transport for Stream {
    const GRACE: Duration = WRITE_GRACE;

    fn deliver(&mut self, request: &Bytes, _: u64) -> Result<(), Failure> {
        let file = self.0.get().ok_or("the program has closed its descriptor");
        self.1.append(file.map_err(Failure::give_up)?, request).map(drop).map_err(Failure::give_up)
    }
}
