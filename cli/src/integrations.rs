//! `--integrations`, which the Python package acts on, and what to say of a run that recorded nothing.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub const VARIABLE: &str = "KERNSPAN_INTEGRATIONS";

/// A test of the Python package compares these with its own table.
const NAMES: &str = "anyio, asyncio, concurrent, multiprocessing, opentelemetry, stalls, uvloop, \
    asgi, onnxruntime, opentelemetry-sdk, openvino, openvino-genai, sglang, torch, transformers, \
    vllm, wsgi";

pub fn parse(list: &str) -> Result<String, String> {
    let is_known = |word: &&str| {
        let name = word.strip_prefix('-').unwrap_or(word);
        NAMES.split(", ").chain(["", "all", "none"]).any(|it| it.eq_ignore_ascii_case(name))
    };
    match list.split([',', ' ']).find(|word| !is_known(word)) {
        None => Ok(list.to_owned()),
        Some(word) => Err(format!(
            "{word:?} is no integration; name any of {NAMES}, each with a - before it to leave it \
             out, or all, or none"
        )),
    }
}

/// Why nothing was recorded, and what to do about it. `choices` are the flags that could be to blame.
pub fn advice(program: &Path, choices: &[&str], has_python: bool) -> String {
    let why = if !choices.is_empty() {
        format!("{} may have left everything out", choices.join(" or "))
    } else if has_python {
        "the program served no request, ran no model and launched no GPU work that kernspan knows \
         of. Put a marker around each request"
            .to_owned()
    } else if is_python(program) {
        "no Python process loaded kernspan's integrations. If the program serves or runs a model, \
         `pip install` kernspan's wheel into the program's own environment"
            .to_owned()
    } else {
        "the program launched no GPU work, and has no markers and no ITT or NVTX ranges. Work on the \
         CPU needs markers. For work on a GPU, `kernspan doctor` says what is missing"
            .to_owned()
    };
    format!("nothing was recorded: {why}")
}

/// What to say if a server that needs the wheel ran without it. Its kernels are recorded even so.
pub fn lack_of_wheel(command: &[OsString]) -> Option<String> {
    let server = command.iter().find_map(|word| {
        match Path::new(word).file_name()?.to_str()?.split('.').next()? {
            "sglang" => Some("SGLang"),
            "vllm" => Some("vLLM"),
            _ => None,
        }
    })?;
    Some(format!(
        "{server}'s requests were not traced: `pip install` kernspan's wheel into {server}'s own environment"
    ))
}

/// Whether it is Python, or a script whose first line names Python.
fn is_python(program: &Path) -> bool {
    let mut start = [0; 256];
    let path = which::which(program).ok();
    let _ = path.and_then(|path| File::open(path).ok()?.read(&mut start).ok());
    let start = String::from_utf8_lossy(&start);
    let first_line = start.lines().next().filter(|line| line.starts_with("#!"));
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    first_line.unwrap_or(&name).contains("python")
}
