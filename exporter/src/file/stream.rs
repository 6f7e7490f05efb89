//! A file that is only added to, and never renamed or capped: a pipe, a device, what the program's
//! output is redirected to, or a conversion's draft.

use std::fs::File;
use std::time::Duration;

use bytes::Bytes;
use kernspan_probe::os::GuardedFd;

use super::{FileFormat, WRITE_GRACE};
use crate::delivery::{Failure, Transport};

pub(super) struct Stream {
    held: GuardedFd<File>,
    format: FileFormat,
}

impl Stream {
    pub fn new(file: File, format: FileFormat) -> Self {
        Self { held: GuardedFd::renumbered(file), format }
    }
}

impl Transport for Stream {
    const GRACE: Duration = WRITE_GRACE;

    fn deliver(&mut self, request: &Bytes, _: u64) -> Result<(), Failure> {
        let file = self.held.get().ok_or("the program has closed its descriptor");
        let file = file.map_err(Failure::give_up)?;
        self.format.append(file, request).map(drop).map_err(Failure::give_up)
    }
}
