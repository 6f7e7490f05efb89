//! The values of variables.

use std::sync::Arc;

use kernspan_model::{Counts, Resource, Span, Value};
use kernspan_pipeline::Settings;
use kernspan_probe::{Sampler, SpanContext, domains};

use crate::consumers::send;

/// The input is lines of `NAME=value`. Each gives settings that work, or an error that a terminal
/// can show.
pub fn settings(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let mut variables = Vec::new();
    for (name, value) in input.split('\n').filter_map(|line| line.split_once('=')) {
        match name {
            "TRACEPARENT" => {
                let context = value.parse::<SpanContext>();
                context.iter().for_each(|it| assert_eq!(it.to_string().parse(), context));
            }
            "KERNSPAN_DOMAINS" if domains::check(value).is_ok() => {
                domains::matches(value.as_bytes(), input.as_bytes());
            }
            "OTEL_TRACES_SAMPLER" => {
                let (sampler, argument) = value.split_once(',').unwrap_or((value, ""));
                drop(Sampler::parse(sampler, Some(argument)));
            }
            // Their values are files to open.
            _ if name.contains("CERTIFICATE") || name.contains("KEY") => {}
            _ => variables.push((name.to_owned(), value.to_owned())),
        }
    }
    let settings = || Settings { variables: variables.clone(), ..Settings::default() };
    let plan = settings()
        .plan()
        .map(|plan| (plan.announcement(), plan.keep.map(kernspan_processors::TailSampler::new)));
    for error in [plan.err(), settings().resource().err(), settings().shutdown_timeout().err()] {
        let message = error.map(|error| error.to_string()).unwrap_or_default();
        assert!(!message.contains(char::is_control), "{message:?}");
    }

    let span = |id| Span {
        context: SpanContext::new(1, id, true),
        parent: id / 2,
        attributes: vec![("key".into(), Value::Text("ééé".into()))],
        ..Span::default()
    };
    let spans = (1..9).rev().map(span).map(Box::new).collect();
    send(settings(), &[(Arc::new(Resource { attributes: Vec::new() }), spans)], &Counts::default());
}
