//! Serves some requests with a tiny language model, prints their profile and writes a page of them.
//!
//! The arithmetic is a transformer's. The weights are random, so the text is nonsense.

#![forbid(unsafe_code)]

mod model;

use kernspan::{event, names, task};

use model::Model;

kernspan::domain!(PHASES = "tiny::phases::cpu::inference");

const REQUESTS: usize = 100;
const NEW_TOKENS: usize = 4;
const PAGE: &str = "inference.html";

fn main() -> Result<(), kernspan::Error> {
    let session = kernspan::builder().service_name("tiny-llm").output(PAGE).init()?;

    let model = load();
    let (texts, report) = kernspan::profile(|| {
        (0..REQUESTS).map(|number| generate(&model, &prompt(number))).collect::<Vec<_>>()
    });
    println!("{report}\n");

    println!("generated {:?} and more; {}", texts[0], session.shutdown());
    // Under `kernspan run` the trace goes to the launcher, and there is no page.
    if let Ok(page) = std::fs::canonicalize(PAGE) {
        println!("open {} in a browser", page.display());
    }
    Ok(())
}

/// Most are short, and a few are long enough to make their requests slow.
fn prompt(number: usize) -> String {
    let length = if number % 40 == 17 { 20 + number / 3 } else { 2 + number * 7 % 5 };
    "why was this request slow? ".chars().cycle().take(length).collect()
}

#[kernspan::instrument(PHASES, name = names::LOAD)]
fn load() -> Model {
    Model::random()
}

fn generate(model: &Model, prompt: &str) -> String {
    let request = task!(PHASES, names::INFERENCE, gen_ai.usage.input_tokens = prompt.len());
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
