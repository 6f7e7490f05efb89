//! Lists of `key=value`: resource attributes and headers.

use http::{HeaderMap, HeaderName, HeaderValue};
use kernspan_exporter::{Setting, SettingsError};
use percent_encoding::percent_decode_str;

/// The transport sets these itself, and another value would garble the request.
const FRAMING_HEADERS: [&str; 7] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "grpc-encoding",
    "te",
    "transfer-encoding",
];

#[cfg(target_os = "linux")]
pub(super) fn resource(setting: &Setting) -> Result<Vec<(String, String)>, SettingsError> {
    kernspan_engine::parse_attributes(setting.text()?)
        .map_err(|entry| setting.error(format_args!("needs key=value, not \"{entry}\"")))
}

/// Errors name an entry by its place, since any part of a bad one may be the secret.
pub(super) fn headers(setting: &Setting) -> Result<HeaderMap, SettingsError> {
    let mut headers = HeaderMap::new();
    let mut first_fault = None;
    let entries = setting.value.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    for (index, entry) in entries.enumerate() {
        let fault = add_header(&mut headers, entry).err();
        first_fault = first_fault.or(fault.map(|why| (index + 1, why)));
    }
    if let Some((place, why)) = first_fault {
        let error = setting.error(format_args!("is wrong in entry {place}: {why}"));
        error.go_on("such entries are left out")?;
    }
    Ok(headers)
}

fn add_header(headers: &mut HeaderMap, entry: &str) -> Result<(), &'static str> {
    let pair = entry.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = pair.ok_or("it must be name=value, with %2C for a comma")?;
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("its value is not UTF-8");
    }
    let decode = |text: &str| percent_decode_str(text.trim()).collect::<Vec<u8>>();
    let name = HeaderName::from_bytes(&decode(name))
        .map_err(|_| "what stands before the = is not a header's name")?;
    insert(headers, name, &decode(value))
}

/// Takes `Name: value` as curl does, or `Name=value`. Neither is percent-encoded.
pub(super) fn add_header_line(headers: &mut HeaderMap, line: &str) -> Result<(), &'static str> {
    let form = "it must be 'Name: value'";
    let (name, value) = line.split_once([':', '=']).ok_or(form)?;
    insert(headers, name.trim().parse().map_err(|_| form)?, value.as_bytes())
}

fn insert(headers: &mut HeaderMap, name: HeaderName, value: &[u8]) -> Result<(), &'static str> {
    let mut value = HeaderValue::from_bytes(value.trim_ascii())
        .map_err(|_| "its value has a control character")?;
    value.set_sensitive(true);
    if !FRAMING_HEADERS.contains(&name.as_str()) {
        headers.try_insert(name, value).map_err(|_| "there are too many")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(value: &str) -> Setting {
        Setting { name: "NAME".to_owned(), value: value.to_owned(), is_lenient: false }
    }

    #[test]
    fn resource_attributes_are_trimmed_and_decoded() {
        let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
        assert_eq!(
            resource(&setting(" a = b%20c ,k=x==,")).unwrap(),
            [pair("a", "b c"), pair("k", "x==")]
        );
        assert!(resource(&setting("a=b,oops")).unwrap_err().to_string().contains("\"oops\""));
    }

    #[test]
    fn headers_are_decoded_and_cannot_change_the_framing() {
        let text = "K=a%20b==, Authorization = Basic a+b/c ,Content-Length=1,";
        let headers = headers(&setting(text)).unwrap();
        assert_eq!([&headers["k"], &headers["authorization"]], ["a b==", "Basic a+b/c"]);
        assert_eq!(headers.len(), 2);
    }

    #[test]
    fn a_bad_header_is_explained_without_its_text() {
        for (text, cause) in [
            ("a=b,secret", "entry 2: it must be name=value"),
            ("Authorization: Bearer secret==", "not a header's name"),
            ("k=secret%0D%0AHost: x", "control character"),
        ] {
            let message = headers(&setting(text)).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }
}
