//! A marker that is also timed on a GPU.

use std::ffi::c_void;
use std::ops::Deref;

use kernspan_probe::stream_timer::StreamTimer;
use kernspan_probe::writer::Token;

use crate::Task;

/// A [`Task`] whose work on a stream is timed. [`Task::on_cuda_stream`] makes one.
#[derive(Debug)]
#[must_use = "the marker ends as soon as this is dropped"]
pub struct TimedTask {
    /// First, so that it ends inside the marker.
    _timer: Option<StreamTimer>,
    task: Task,
}

impl Task {
    /// Also times what this marker gives a CUDA stream from now on, under `--gpu steps` or `--gpu auto`.
    /// The marker gets one child with that work's start and end on the device. In the other modes, and
    /// while the stream is being captured into a graph, this does nothing.
    ///
    /// Let the marker end once its work is launched, and wait for the work outside it. Otherwise the
    /// device's time cannot be told from the host's.
    ///
    /// ```
    /// # kernspan::domain!(OPS = "llm::op");
    /// # let stream = std::ptr::null_mut::<()>();
    /// // SAFETY: the stream outlives the marker.
    /// let _step = unsafe { kernspan::task!(OPS, "forward").on_cuda_stream(stream.cast()) };
    /// ```
    ///
    /// # Safety
    ///
    /// `stream` must be a `CUstream` or a `cudaStream_t` until the marker ends. Null is the default stream.
    #[expect(unsafe_code, reason = "only the caller can vouch for a handle")]
    pub unsafe fn on_cuda_stream(self, stream: *mut c_void) -> TimedTask {
        let is_recorded = crate::task::token(&self) != Token::NONE;
        // SAFETY: the caller's promise is the same.
        let timer = unsafe { StreamTimer::begin(stream.addr(), is_recorded) };
        TimedTask { _timer: timer, task: self }
    }
}

impl Deref for TimedTask {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}
