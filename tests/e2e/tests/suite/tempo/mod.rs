//! Against a real Tempo with our `tempo.yaml`. `scripts/test-tempo` runs these.

mod fetching;
mod searching;
mod storing;
