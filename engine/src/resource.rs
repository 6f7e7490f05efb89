//! A process's resource: its attributes from all sources, in their order of precedence.

use kernspan_model::{Resource, Value, keys, set_attribute};
use kernspan_probe::os;
use kernspan_probe::reader::Reader;
use kernspan_probe::resource::{VARIABLES, decode};
use percent_encoding::percent_decode_str;

use crate::container;

type Pairs = Vec<(String, String)>;

/// The texts of a process's attributes, for each [`Source`](kernspan_probe::resource::Source).
pub(crate) type Sources<'a> = [&'a str; 4];

const SERVICE: &str = keys::SERVICE_NAME;
/// The process's library reports this, and a descendant may have another.
const LANGUAGE: &str = keys::SDK_LANGUAGE;

/// What a process has before it says anything of itself.
#[derive(Clone, Default)]
pub(crate) struct Defaults {
    /// Of the engine's container and pod.
    container: Pairs,
    /// From the engine's settings.
    settings: Pairs,
    /// The values of [`VARIABLES`] that the engine had, so that `settings` account for them.
    variables: [Option<String>; 2],
    /// From the OpenTelemetry SDKs of the process's ancestors.
    from_sdks: Pairs,
    /// From the arguments of their `init()`.
    from_arguments: Pairs,
}

impl Defaults {
    /// It reads the environment, so the engine's own thread must not call it.
    pub fn new(settings: Pairs) -> Self {
        let container = container::detect(&host_name());
        Self { container, settings, variables: VARIABLES.map(os::variable), ..Self::default() }
    }

    /// Those for the descendants of a process that has these.
    pub fn handed_down(&self, [_, _, sdk, arguments]: Sources<'_>) -> Self {
        let mut next = self.clone();
        if decode(sdk).any(|(key, _)| key == SERVICE) {
            next.from_sdks.clear();
        }
        for (pairs, text) in [(&mut next.from_sdks, sdk), (&mut next.from_arguments, arguments)] {
            for (key, value) in decode(text).filter(|(key, _)| *key != LANGUAGE) {
                pairs.retain(|(known, _)| known != key);
                pairs.push((key.to_owned(), value.to_owned()));
            }
        }
        next
    }

    pub fn resource(&self, reader: &Reader, sources: Sources<'_>) -> Resource {
        let [environment, session, sdk, arguments] = sources;
        let host = host_name();
        let detected = [
            (SERVICE, reader.program()),
            (keys::HOST_NAME, &host),
            (keys::SDK_NAME, "kernspan"),
            (LANGUAGE, "rust"),
            (keys::SDK_VERSION, env!("CARGO_PKG_VERSION")),
        ];
        let environment = self.changed_variables(environment);
        // A session's settings repeat the variables, which an ancestor may have overridden.
        let usual = attributes_in(self.variables.each_ref().map(Option::as_deref));
        let session = decode(session).filter(|&(key, value)| {
            let is_overridden =
                value_of(&self.from_sdks, key).or(value_of(&self.from_arguments, key));
            is_overridden.is_none() || value_of(&usual, key) != Some(value)
        });
        let sdk = decode(sdk).filter(|(key, _)| value_of(&self.from_arguments, key).is_none());
        let own =
            Vec::from_iter(lend(&environment).chain(session).chain(sdk).chain(decode(arguments)));
        // The rest of another service's identity is none of its own.
        let name = own.iter().rfind(|(key, _)| *key == SERVICE).map(|(_, name)| *name);
        let is_same_service = name.is_none() || name == value_of(&self.from_sdks, SERVICE);
        let from_sdks = lend(&self.from_sdks).filter(|_| is_same_service);
        let given = lend(&self.settings).chain(from_sdks).chain(lend(&self.from_arguments));

        let mut attributes = Vec::new();
        for (key, value) in
            detected.into_iter().chain(lend(&self.container)).chain(given).chain(own)
        {
            let value = Value::Text(value.to_owned().into());
            set_attribute(&mut attributes, (key.to_owned().into(), value));
        }
        set_attribute(&mut attributes, (keys::PROCESS_PID.into(), Value::Int(reader.pid().into())));
        Resource { attributes }
    }

    /// The attributes in a process's variables, which its OpenTelemetry SDK reads too. Those that it
    /// merely inherited are left out, since the settings may have overridden them.
    fn changed_variables(&self, environment: &str) -> Pairs {
        let own = VARIABLES.map(|name| decode(environment).find(|it| it.0 == name).map(|it| it.1));
        let own = attributes_in(own);
        let usual = attributes_in(self.variables.each_ref().map(Option::as_deref));
        let is_changed =
            |(key, _): &&(String, String)| value_of(&own, key) != value_of(&usual, key);
        own.iter().filter(is_changed).cloned().collect()
    }
}

fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

fn lend(pairs: &Pairs) -> impl Iterator<Item = (&str, &str)> {
    pairs.iter().map(|(key, value)| (&key[..], &value[..]))
}

/// The last one wins.
fn value_of<'a>(pairs: &'a Pairs, key: &str) -> Option<&'a str> {
    pairs.iter().rfind(|(known, _)| known == key).map(|(_, value)| &value[..])
}

/// From the values of [`VARIABLES`].
fn attributes_in([list, service]: [Option<&str>; 2]) -> Pairs {
    let mut pairs = list.and_then(|list| parse_attributes(list).ok()).unwrap_or_default();
    pairs.extend(service.map(|name| (SERVICE.to_owned(), name.to_owned())));
    pairs
}

/// Reads a value of `OTEL_RESOURCE_ATTRIBUTES`, or gives the entry that is not `key=value`.
pub fn parse_attributes(list: &str) -> Result<Pairs, &str> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pairs = list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(|entry| {
        let (key, value) = entry.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or(entry)?;
        Ok((decode(key), decode(value)))
    });
    pairs.collect()
}

/// The parent of a process, its parent, and so on. Last comes our own, which started all that join it.
pub(crate) fn ancestors(reader: &Reader) -> impl Iterator<Item = u32> {
    // A short-lived process may be gone by now.
    let parent = os::ancestors(reader.pid()).next().unwrap_or_else(|| reader.parent_pid());
    std::iter::once(parent).chain(os::ancestors(parent)).chain([std::process::id()])
}
