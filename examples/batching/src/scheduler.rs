//! Continuous batching: requests join and leave the batch between two steps.

use kernspan::{Member, batch, names};
use kernspan_gpu_client::Result;
use tokio::sync::{mpsc, oneshot};

use crate::PHASES;
use crate::model::{MAX_BATCH, Model};

pub struct Sequence {
    pub member: Member,
    pub prompt: String,
    pub max_tokens: usize,
    pub text: String,
    pub reply: oneshot::Sender<String>,
}

/// Serves until the queue is closed.
pub fn run(mut model: Model, mut waiting: mpsc::UnboundedReceiver<Sequence>) -> Result {
    let mut running = Vec::new();
    loop {
        let mut admitted = Vec::new();
        if running.is_empty() {
            let Some(first) = waiting.blocking_recv() else { return Ok(()) };
            admitted.push(first);
        }
        let room = MAX_BATCH - running.len() - admitted.len();
        admitted.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(room));
        if admitted.is_empty() {
            let tokens = running.len();
            step(&mut model, names::DECODE, &mut running, tokens)?;
        } else {
            let tokens = admitted.iter().map(|sequence| sequence.prompt.len()).sum();
            step(&mut model, names::PREFILL, &mut admitted, tokens)?;
            running.append(&mut admitted);
        }
        for done in running.extract_if(.., |it| it.text.len() == it.max_tokens) {
            let _ = done.reply.send(done.text);
        }
    }
}

/// Gives each sequence one more token.
fn step(model: &mut Model, name: &str, sequences: &mut [Sequence], tokens: usize) -> Result {
    let members = sequences.iter().map(|sequence| &sequence.member);
    let _step = batch!(members: members, PHASES, name, size = sequences.len(), tokens = tokens);
    let last = |it: &Sequence| it.prompt.bytes().chain(it.text.bytes()).next_back().unwrap_or(0);
    let next = model.forward(&sequences.iter().map(last).collect::<Vec<_>>(), tokens)?;
    sequences.iter_mut().zip(next).for_each(|(sequence, token)| sequence.text.push(token));
    Ok(())
}
