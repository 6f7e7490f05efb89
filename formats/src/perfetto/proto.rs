//! The few of Perfetto's messages that we write, by their field numbers.

pub(super) use crate::protobuf::Fields;

macro_rules! numbers {
    ($($message:ident { $($name:ident = $number:literal),+ })+) => {$(
        pub(super) mod $message {
            $(pub const $name: u32 = $number;)+
        }
    )+};
}

numbers! {
    packet {
        TIMESTAMP = 8, SEQUENCE = 10, TRACK_EVENT = 11, INTERNED = 12, FLAGS = 13, GPU_EVENT = 53,
        TRACK = 60, GPU_INFO = 128
    }
    interned {
        CATEGORIES = 1, EVENT_NAMES = 2, ARGUMENT_NAMES = 3, CONTEXTS = 23, SPECIFICATIONS = 24,
        STRINGS = 29
    }
    event {
        CATEGORY = 3, ARGUMENT = 4, TYPE = 9, NAME = 10, TRACK = 11, INT_VALUE = 30,
        INLINE_NAME = 23, FLOAT_VALUE = 44, FLOW = 47, GPU_CORRELATION = 3000
    }
    argument {
        NAME_IID = 1, BOOL = 2, INT = 4, FLOAT = 5, TEXT = 6, NAME = 10, ENTRY = 11, ITEM = 12,
        TEXT_IID = 17
    }
    track { UUID = 1, NAME = 2, PROCESS = 3, THREAD = 4, PARENT = 5, COUNTER = 8 }
    gpu_event {
        ID = 1, DURATION = 2, CONTEXT = 5, EXTRA = 6, GPU = 11, QUEUE = 13, STAGE = 14, NAME = 17,
        LAUNCH = 21
    }
}

/// `TrackEvent.Type`.
#[derive(Clone, Copy)]
pub(super) enum EventType {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

/// The packets of one sequence.
pub(super) struct Packets<'a> {
    pub out: &'a mut Vec<u8>,
    pub sequence: u32,
}

impl Packets<'_> {
    fn packet(&mut self, flags: u64, body: impl FnOnce(&mut Vec<u8>)) {
        self.out.nested(1, |out| {
            body(out.number(packet::SEQUENCE, self.sequence.into()).number(packet::FLAGS, flags))
        });
    }

    /// Clears what was interned, and interns anew.
    pub fn begin(&mut self, interned: &[u8]) {
        self.packet(1, |out| {
            out.nested(packet::INTERNED, |out| out.extend_from_slice(interned));
        });
    }

    /// A packet with one message, and with no time.
    pub fn describe(&mut self, field: u32, body: impl FnOnce(&mut Vec<u8>)) {
        self.packet(2, |out| {
            out.nested(field, body);
        });
    }

    #[inline]
    pub fn timed(&mut self, time: u64, field: u32, body: impl FnOnce(&mut Vec<u8>)) {
        self.packet(2, |out| {
            out.number(packet::TIMESTAMP, time).nested(field, body);
        });
    }

    #[inline]
    pub fn event(
        &mut self,
        time: u64,
        track: u64,
        kind: EventType,
        rest: impl FnOnce(&mut Vec<u8>),
    ) {
        self.timed(time, packet::TRACK_EVENT, |out| {
            rest(out.number(event::TYPE, kind as u64).number(event::TRACK, track))
        });
    }

    /// Describes a track beneath another.
    pub fn track(&mut self, uuid: u64, parent: u64, name: &str, rest: impl FnOnce(&mut Vec<u8>)) {
        self.describe(packet::TRACK, |out| {
            rest(
                out.number(track::UUID, uuid).number(track::PARENT, parent).text(track::NAME, name),
            )
        });
    }
}
