//! Against a real Tempo with our `tempo.yaml`. `scripts/test-tempo` runs these.

mod searching;
mod fetching;
mod storing;
