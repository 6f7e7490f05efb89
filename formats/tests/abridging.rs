//! The last resort for a span that is too large for a request.

use kernspan_formats::otlp::{Json, MessageBuilder};
use kernspan_model::{Event, Span, Value};
use kernspan_processors::abridge;

#[test]
fn an_abridged_span_fits_any_request() {
    let text = || Value::Text("\u{1}".repeat(5000).into());
    let attributes: Vec<_> =
        (0..200).map(|n| (format!("{n}{}", "\u{1}".repeat(5000)).into(), text())).collect();
    let event = Event {
        name: "\u{1}".repeat(5000).into(),
        attributes: attributes[..3].to_vec(),
        ..Event::default()
    };
    let span = abridge(&Span { attributes, events: vec![event; 200], ..Span::default() });
    assert!(MessageBuilder::<Json>::default().push(&span) < 1 << 20);
    assert_eq!((span.extras().dropped_attributes, span.extras().dropped_events), (73, 72));
}
