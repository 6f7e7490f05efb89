//! Serves some requests with a tiny language model, prints their profile and writes a page of them.
//!
//! The arithmetic is a transformer's. The weights are random, so the text is nonsense. The server has a
//! bug for the page to find: it warms up new weights while it holds the lock that requests need.

#![forbid(unsafe_code)]

mod model;

use std::sync::{RwLock, mpsc};
use std::thread;

use kernspan::{event, names, task};

use model::Model;

kernspan::domain!(PHASES = "tiny::phases::cpu::inference");

const REQUESTS: usize = 100;
const NEW_TOKENS: usize = 4;
/// New weights come before this request.
const RELOAD_AT: usize = 60;
const WARM_UP_TOKENS: usize = 400;
const PAGE: &str = "inference.html";

fn main() -> Result<(), kernspan::Error> {
    let session = kernspan::builder().service_name("tiny-llm").output(PAGE).init()?;

    let model = RwLock::new(load());
    let (texts, report) = kernspan::profile(|| serve(&model));
    println!("{report}\n");

    println!("generated {:?} and more; {}", texts[0], session.shutdown());
    // Under `kernspan run` the trace goes to the launcher, and there is no page.
    if let Ok(page) = std::fs::canonicalize(PAGE) {
        println!("open {} in a browser", page.display());
    }
    Ok(())
}

fn serve(model: &RwLock<Model>) -> Vec<String> {
    thread::scope(|threads| {
        let answer = |number| {
            if number == RELOAD_AT {
                let (has_begun, begins) = mpsc::channel();
                threads.spawn(move || reload(model, has_begun));
                begins.recv().expect("the reload has not panicked");
            }
            generate(model, &prompt(number))
        };
        (0..REQUESTS).map(answer).collect()
    })
}

#[kernspan::instrument(PHASES)]
fn reload(model: &RwLock<Model>, has_begun: mpsc::Sender<()>) {
    let mut model = model.write().expect("no request has panicked");
    has_begun.send(()).expect("the server waits for this");
    *model = Model::random();
    model.next_token(&[b' '; WARM_UP_TOKENS], &mut model.empty_cache());
}

/// Most are short. A few are long, and their requests take longer with nothing being wrong.
fn prompt(number: usize) -> String {
    let length = if number % 40 == 17 { 20 + number / 3 } else { 2 + number * 7 % 5 };
    "why was this request slow? ".chars().cycle().take(length).collect()
}

#[kernspan::instrument(PHASES, name = names::LOAD)]
fn load() -> Model {
    Model::random()
}

fn generate(model: &RwLock<Model>, prompt: &str) -> String {
    let request = task!(PHASES, names::INFERENCE, gen_ai.usage.input_tokens = prompt.len());
    let tokens: Vec<u8> = {
        let _phase = task!(PHASES, names::PREPROCESS);
        prompt.bytes().collect()
    };
    let model = model.read().expect("the reload has not panicked");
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
