//! Reads back a request that kernspan has encoded.

use std::sync::Arc;

use kernspan_model::{Resource, Span};

use super::batch::Batch;
use super::error::{EMPTY_ANSWER, Stop};
use super::protobuf;

/// Reads one protobuf request.
pub fn read_request(
    request: &[u8],
    mut export: impl FnMut(&Arc<Resource>, &[Box<Span>]),
) -> Result<(), String> {
    let mut export = |resource: &_, spans: &mut [_]| export(resource, spans);
    let mut batch = Batch::new(&mut export);
    let outcome = protobuf::read_bare(request, &mut batch);
    batch.flush();
    outcome.map_err(|stop| match stop {
        Stop::CutShort => "the request is cut short".to_owned(),
        Stop::EmptyAnswer => EMPTY_ANSWER.to_owned(),
        Stop::Partial(why) | Stop::Invalid(why) => why,
    })
}
