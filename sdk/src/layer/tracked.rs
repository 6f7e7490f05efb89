//! What the layer keeps with each `tracing` span.

use kernspan_probe::writer::{self, Amendment, Annotation, Marker, OpenSpan, Start, Token};
use kernspan_probe::{Field, Name, SpanContext, switch};
use tracing::Metadata;

use super::fields::Fields;
use super::otel_layer::Exporter;
use crate::Entered;

pub(super) struct Tracked {
    /// Kept for the engine until the span is decided, and for ITT on each entry.
    pub fields: Fields,
    pub state: State,
}

pub(super) enum State {
    /// It is not known yet who exports the span.
    Undecided(Start),
    Ours(OpenSpan),
    Theirs(SpanContext, Start),
    Unrecorded,
}

pub(super) fn names(metadata: &Metadata<'static>) -> (Name<'static>, Name<'static>) {
    (Name::shared(metadata.target().as_bytes()), Name::shared(metadata.name().as_bytes()))
}

fn open(metadata: &Metadata<'static>, fields: &[Field<'_>], start: Start) -> Option<OpenSpan> {
    let (domain, name) = names(metadata);
    writer::open(&Marker { fields, ..Marker::new(domain, name) }, Some(start))
}

impl Tracked {
    pub fn decide(&mut self, exporter: Exporter, metadata: &Metadata<'static>) {
        let (State::Undecided(start) | State::Theirs(_, start)) = self.state else { return };
        self.state = match exporter {
            Exporter::OtelLayer(None) => State::Unrecorded,
            Exporter::OtelLayer(Some(context)) => {
                let around = start.parent.filter(|parent| parent.trace == context.trace);
                let continues_request = around.as_ref().is_some_and(writer::is_in_request);
                State::Theirs(SpanContext { continues_request, ..context }, start)
            }
            Exporter::Kernspan if !switch::is_on(metadata.target().as_bytes()) => {
                start.parent.map(OpenSpan::skipped).map_or(State::Unrecorded, State::Ours)
            }
            Exporter::Kernspan => open(metadata, &self.fields.borrowed(), start)
                .map_or(State::Unrecorded, State::Ours),
        };
    }

    /// The parent for its children.
    pub fn context(&self) -> Option<SpanContext> {
        match &self.state {
            State::Ours(open) => open.context(),
            State::Theirs(context, _) => Some(*context),
            _ => None,
        }
    }

    pub fn ours(&self) -> Option<&OpenSpan> {
        if let State::Ours(open) = &self.state { Some(open) } else { None }
    }

    pub fn enter(&self) -> Entered<'static> {
        Entered::new(|ambient| match &self.state {
            State::Ours(open) => open.enter(ambient),
            State::Theirs(context, _) => writer::enter(*context, ambient),
            _ => Token::NONE,
        })
    }

    /// One of theirs that lies inside a request of ours is copied, so that the request is one tree. The
    /// copy has no fields, which the program may have redacted on their way out.
    pub fn end(self, metadata: &Metadata<'static>) {
        if let State::Theirs(context, start) = self.state
            && context.continues_request
            && context.sampled
            && let Some(copy) = open(metadata, &[], start)
        {
            let import = Annotation::Amendment(Amendment::Import(context, [0, 0]));
            writer::annotate_opened(copy.into_id(), import);
        }
    }
}
