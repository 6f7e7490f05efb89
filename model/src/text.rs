//! Names and other text in spans.

use std::borrow::Cow;
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashSet;

/// Names that repeat are static, so that most spans need no allocation.
pub type Text = Cow<'static, str>;

/// Names are leaked up to this many bytes in all, and cloned for each span beyond it.
const MAX_STATIC_BYTES: usize = 16 << 20;

/// Makes a text cheap to clone. Equal texts share their memory, over all processes and sessions.
pub fn intern(text: &str) -> Text {
    static KNOWN: LazyLock<Mutex<(FxHashSet<&'static str>, usize)>> = LazyLock::new(Mutex::default);
    // Never wait: in a forked child, the holder may be a thread that no longer exists.
    let mut known = match KNOWN.try_lock() {
        Ok(known) => known,
        Err(std::sync::TryLockError::Poisoned(poisoned)) => PoisonError::into_inner(poisoned),
        Err(std::sync::TryLockError::WouldBlock) => return text.to_owned().into(),
    };
    let (texts, bytes) = &mut *known;
    if let Some(text) = texts.get(text) {
        return Text::Borrowed(text);
    }
    if *bytes >= MAX_STATIC_BYTES {
        return text.to_owned().into();
    }
    *bytes += text.len() + 48;
    let text: &'static str = Box::leak(text.into());
    texts.insert(text);
    Text::Borrowed(text)
}
