//! A trace id, as people paste it.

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
