//! Turns a prompt into a stream of text, with a marker for each phase.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use futures_util::{Stream, stream};
use kernspan::{FutureExt as _, Span, StreamExt as _, names, span, task};
use tokenizers::Tokenizer;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::llama::{Cache, Llama};

kernspan::domain!(PHASES = "llm::phases::cpu::inference");

pub type Error = Box<dyn std::error::Error + Send + Sync>;

pub struct Generator {
    model: Llama,
    tokenizer: Tokenizer,
    /// One request at a time has the model, which uses all cores.
    turns: Arc<Semaphore>,
}

impl Generator {
    #[kernspan::instrument(PHASES, name = names::LOAD, fields(folder = %folder.display()), err)]
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let read = |name| {
            let path = folder.join(name);
            std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let config = serde_json::from_slice(&read("config.json")?)?;
        Ok(Self {
            model: Llama::load(config, read("model.safetensors")?)?,
            tokenizer: Tokenizer::from_bytes(read("tokenizer.json")?)?,
            turns: Arc::new(Semaphore::new(1)),
        })
    }

    /// The stream computes a token whenever it is asked for one, so a client that leaves stops it.
    pub fn generate(
        self: Arc<Self>,
        prompt: &str,
        max_tokens: usize,
    ) -> Result<impl Stream<Item = Result<String, Error>> + use<>, Error> {
        let prompt = {
            let _phase = task!(PHASES, names::PREPROCESS, bytes = prompt.len());
            self.tokenizer.encode(prompt, true)?.get_ids().to_vec()
        };
        let limit = self.model.config.max_position_embeddings;
        if prompt.is_empty() || prompt.len().saturating_add(max_tokens) > limit {
            return Err(
                format!("give a prompt that has at most {limit} tokens with its answer").into()
            );
        }
        // From OpenTelemetry's attributes, `explain` knows that a long answer is not a slow one.
        let span = span!(
            PHASES,
            "text_completion",
            gen_ai.operation.name = "text_completion",
            gen_ai.request.max_tokens = max_tokens,
            gen_ai.usage.input_tokens = prompt.len(),
        );
        let generation = Generation {
            cache: self.model.new_cache(),
            generator: self,
            prompt,
            answer: Vec::new(),
            max_tokens,
            sent_bytes: 0,
            start: Instant::now(),
            turn: None,
        };
        Ok(stream::try_unfold(generation, Generation::next).in_span(span))
    }
}

struct Generation {
    generator: Arc<Generator>,
    cache: Cache,
    prompt: Vec<u32>,
    answer: Vec<u32>,
    max_tokens: usize,
    sent_bytes: usize,
    start: Instant,
    turn: Option<OwnedSemaphorePermit>,
}

impl Generation {
    async fn next(mut self) -> Result<Option<(String, Self)>, Error> {
        let generation = Span::current();
        let has_stopped = self.answer.last() == Some(&self.generator.model.config.eos_token_id);
        if has_stopped || self.answer.len() == self.max_tokens {
            let reason = if has_stopped { "stop" } else { "length" };
            generation.record("gen_ai.response.finish_reasons", [reason]);
            return Ok(None);
        }
        if self.turn.is_none() {
            let turn = Arc::clone(&self.generator.turns).acquire_owned();
            self.turn = Some(turn.in_span(span!(PHASES, names::QUEUE)).await?);
        }
        // A blocking thread inherits no parent, so this one goes along.
        let step = move || generation.in_scope(|| Ok(Some((self.step(&generation)?, self))));
        tokio::task::spawn_blocking(step).await?
    }

    /// Computes a token, and gives the text that it adds.
    fn step(&mut self, generation: &Span) -> Result<String, Error> {
        let Generator { model, tokenizer, .. } = &*self.generator;
        let (_phase, tokens) = match self.answer.last() {
            None => (task!(PHASES, names::PREFILL, tokens = self.prompt.len()), &self.prompt[..]),
            Some(last) => (task!(PHASES, names::DECODE), std::slice::from_ref(last)),
        };
        let token = model.next_token(tokens, &mut self.cache)?;
        self.answer.push(token);
        generation.record("gen_ai.usage.output_tokens", self.answer.len());
        if self.answer.len() == 1 {
            generation.record("gen_ai.response.time_to_first_chunk", self.start.elapsed());
        }
        // A token may end inside a character, which then waits for the next.
        let text = tokenizer.decode(&self.answer, true)?;
        let new = text.trim_end_matches('\u{fffd}').get(self.sent_bytes..).unwrap_or_default();
        self.sent_bytes += new.len();
        Ok(new.to_owned())
    }
}
