//! A trace id, as people paste it.

use std::path::PathBuf;

use kernspan_probe::warn;

use crate::Failure;

/// The digits, in lower case, of an id, of its start, or of the id in a traceparent.
pub fn parse(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let id = match text.split('-').collect::<Vec<_>>()[..] {
        [_, id, _, _] => id,
        _ => text.strip_prefix("0x").unwrap_or(text),
    };
    let is_id = (1..=32).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| id.to_ascii_lowercase()).ok_or("a trace id has up to 32 hexadecimal digits")
}

/// Takes the last word off `words` if it is a trace id rather than a file.
pub fn take_last(words: &mut Vec<PathBuf>) -> Result<Option<String>, Failure> {
    let [_, .., last] = &words[..] else { return Ok(None) };
    let Some(word) = last.to_str().filter(|word| !word.contains(['.', '/'])) else {
        return Ok(None);
    };
    let is_file = last.exists() && !last.is_dir();
    let id = match parse(word) {
        Err(why) if !last.exists() => {
            return Err(Failure {
                message: format!("there is no file {word}, and {why}"),
                status: 2,
            });
        }
        Ok(id) if !is_file => id,
        // `explain FILE ID` means the same whatever files lie around.
        Ok(id)
            if words.len() == 2 && word.chars().all(|it| it.is_ascii_hexdigit() || it == '-') =>
        {
            warn(format_args!("{word} is taken as a trace id; write ./{word} for the file"));
            id
        }
        _ => return Ok(None),
    };
    words.pop();
    Ok(Some(id))
}
