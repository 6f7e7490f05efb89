//! The command's clients. Its crate would bring along the libraries that it embeds.

#![allow(dead_code, reason = "the command uses the rest")]

#[path = "../../../../cli/src/fetch/api.rs"]
pub mod api;
#[path = "../../../../cli/src/fetch/backend.rs"]
pub mod backend;
#[path = "../../../../cli/src/fetch/jaeger.rs"]
pub mod jaeger;
#[path = "../../../../cli/src/fetch/leads.rs"]
pub mod leads;
#[path = "../../../../cli/src/fetch/plan.rs"]
pub mod plan;
#[path = "../../../../cli/src/fetch/search.rs"]
pub mod search;
#[path = "../../../../cli/src/fetch/store.rs"]
pub mod store;
#[path = "../../../../cli/src/fetch/tempo.rs"]
pub mod tempo;
#[path = "../../../../cli/src/fetch/trace.rs"]
pub mod trace;
