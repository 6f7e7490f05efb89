//! Generates a few tokens with a tiny language model, and prints the trace of that.
//!
//! The arithmetic is a transformer's. The weights are random, so the text is nonsense.

#![forbid(unsafe_code)]

mod model;
mod tree;

use kernspan::{event, names, task};

use model::Model;

kernspan::domain!(PHASES = "tiny::phases::cpu::inference");

const NEW_TOKENS: usize = 2;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("trace.jsonl");
    let session = kernspan::builder().service_name("tiny-llm").output(&file).init()?;

    let model = load();
    let text = generate(&model, "why was this request slow?");

    let totals = session.shutdown();
    // Under `kernspan run` the trace goes to the launcher, and there is no file.
    if let Ok(trace) = std::fs::read_to_string(file) {
        print!("{}", tree::render(&trace)?);
    }
    println!("generated {text:?}; {totals}");
    Ok(())
}

#[kernspan::instrument(PHASES, name = names::LOAD)]
fn load() -> Model {
    Model::random()
}

fn generate(model: &Model, prompt: &str) -> String {
    let request = task!(PHASES, names::INFERENCE, gen_ai.request.model = "tiny");
    let tokens: Vec<u8> = {
        let _phase = task!(PHASES, names::PREPROCESS);
        prompt.bytes().collect()
    };
    let mut cache = model.empty_cache();
    let mut generated = {
        let _phase = task!(PHASES, names::PREFILL, tokens = tokens.len());
        vec![model.next_token(&tokens, &mut cache)]
    };
    event!(PHASES, "first token");
    for position in 1..NEW_TOKENS {
        let _phase = task!(PHASES, names::DECODE, position = position);
        generated.push(model.next_token(&generated[position - 1..], &mut cache));
    }
    request.record("gen_ai.usage.output_tokens", generated.len());

    let _phase = task!(PHASES, names::POSTPROCESS);
    generated.iter().map(|token| char::from(b'a' + token % 26)).collect()
}
