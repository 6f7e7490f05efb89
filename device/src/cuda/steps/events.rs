//! The driver's functions for events, streams and contexts. None of them makes a context.

use std::ffi::{c_int, c_uint};

use kernspan_probe::dynamic::Library;

use crate::cuda::driver::SUCCESS;

/// The handle of an event, a stream or a context.
pub(super) type Handle = usize;
type Status = u32;

const NOT_READY: Status = 600;
const STREAM_NON_BLOCKING: c_uint = 1;

macro_rules! functions {
    ($($field:ident = $name:literal ($($type:ty),*);)*) => {
        pub(super) struct Events { $($field: unsafe extern "C" fn($($type),*) -> Status),* }

        impl Events {
            pub fn look_up(driver: Library) -> Result<Self, String> {
                // SAFETY: each symbol has the type that is given beside it.
                unsafe { Ok(Self { $($field: driver.symbol($name)?),* }) }
            }
        }
    };
}

functions! {
    is_capturing = c"cuStreamIsCapturing"(Handle, *mut c_int);
    stream_context = c"cuStreamGetCtx"(Handle, *mut Handle);
    stream_id = c"cuStreamGetId"(Handle, *mut u64);
    create_stream = c"cuStreamCreate"(*mut Handle, c_uint);
    context_id = c"cuCtxGetId"(Handle, *mut u64);
    device = c"cuCtxGetDevice"(*mut c_int);
    push = c"cuCtxPushCurrent_v2"(Handle);
    pop = c"cuCtxPopCurrent_v2"(*mut Handle);
    create_event = c"cuEventCreate"(*mut Handle, c_uint);
    record = c"cuEventRecord"(Handle, Handle);
    query = c"cuEventQuery"(Handle);
    elapsed = c"cuEventElapsedTime"(*mut f32, Handle, Handle);
}

fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == SUCCESS).then_some(value)
}

/// A stream of the program's or of ours.
#[derive(Clone, Copy, Default)]
pub(super) struct Stream(Handle);

impl Stream {
    /// # Safety
    ///
    /// The handle must be a stream's for as long as this is used.
    pub unsafe fn from_raw(handle: Handle) -> Self {
        Self(handle)
    }

    pub fn handle(self) -> Handle {
        self.0
    }
}

/// We destroy none. The driver keeps the handle when its context is destroyed, and answers with an error.
#[derive(Clone, Copy)]
pub(super) struct Event(Handle);

/// The same holds for its handle. A primary context keeps it through a reset, but gets another id.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Context {
    handle: Handle,
    pub id: u64,
}

impl Events {
    /// False while the stream is being captured into a graph, or if that is not known.
    pub fn runs_work(&self, stream: Stream) -> bool {
        // SAFETY: the stream is valid by its type, and the pointer is to a live local.
        output(|status| unsafe { (self.is_capturing)(stream.0, status) }) == Some(0)
    }

    /// `None` for a default stream on a thread with no context.
    pub fn context_of(&self, stream: Stream) -> Option<Context> {
        // SAFETY: the stream is valid by its type, and the pointer is to a live local.
        let handle = output(|handle| unsafe { (self.stream_context)(stream.0, handle) })?;
        Some(Context { handle, id: self.id_of(handle)? })
    }

    fn id_of(&self, context: Handle) -> Option<u64> {
        // SAFETY: the driver gave the handle, and the pointer is to a live local.
        output(|id| unsafe { (self.context_id)(context, id) })
    }

    pub fn is_alive(&self, context: Context) -> bool {
        self.id_of(context.handle) == Some(context.id)
    }

    pub fn stream_id(&self, stream: Stream) -> Option<u64> {
        // SAFETY: the stream is valid by its type, and the pointer is to a live local.
        output(|id| unsafe { (self.stream_id)(stream.0, id) })
    }

    /// Runs `work` with the context current.
    pub fn within<T>(&self, context: Context, work: impl FnOnce() -> Option<T>) -> Option<T> {
        // SAFETY: the driver gave the handle.
        (unsafe { (self.push)(context.handle) } == SUCCESS).then_some(())?;
        let result = work();
        // SAFETY: the pointer is to a live local.
        output(|popped| unsafe { (self.pop)(popped) });
        result
    }

    /// That of the current context.
    pub fn device(&self) -> Option<u32> {
        // SAFETY: the pointer is to a live local.
        output(|device| unsafe { (self.device)(device) })?.try_into().ok()
    }

    /// In the current context. It does not wait for the default stream, nor that for it.
    pub fn create_stream(&self) -> Option<Stream> {
        // SAFETY: the pointer is to a live local.
        output(|stream| unsafe { (self.create_stream)(stream, STREAM_NON_BLOCKING) }).map(Stream)
    }

    /// In the current context.
    pub fn create_pair(&self) -> Option<[Event; 2]> {
        // SAFETY: the pointer is to a live local.
        let create = || output(|event| unsafe { (self.create_event)(event, 0) }).map(Event);
        Some([create()?, create()?])
    }

    pub fn record(&self, event: Event, stream: Stream) -> bool {
        // SAFETY: both are valid by their types.
        unsafe { (self.record)(event.0, stream.0) == SUCCESS }
    }

    /// False also if it never will be reached.
    pub fn is_pending(&self, event: Event) -> bool {
        // SAFETY: it is valid by its type.
        unsafe { (self.query)(event.0) == NOT_READY }
    }

    /// It is negative if `to` came first.
    pub fn elapsed_ns(&self, from: Event, to: Event) -> Option<i64> {
        // SAFETY: both are valid by their types, and the pointer is to a live local.
        let millis = output(|millis| unsafe { (self.elapsed)(millis, from.0, to.0) })?;
        Some((f64::from(millis) * 1e6) as i64)
    }
}
