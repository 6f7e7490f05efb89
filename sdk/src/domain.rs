//! Domains, which group markers.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

use kernspan_probe::switch::Switch;
use kernspan_probe::writer::SiteDomain;
use kernspan_probe::{Name, NameSite, process};

use crate::mirror;

/// A group of markers: an ITT domain, and an OpenTelemetry scope. [`domain!`](crate::domain!) makes one.
pub struct Domain {
    name: &'static str,
    site: NameSite,
    unmirrored_id: AtomicU32,
    switch: Switch,
    pub(crate) for_sites: SiteDomain,
}

/// What `domain!` calls.
pub const fn new_domain(name: &'static str) -> Domain {
    Domain {
        name,
        site: NameSite::new(),
        unmirrored_id: AtomicU32::new(0),
        switch: Switch::new(),
        for_sites: SiteDomain::closed(),
    }
}

/// Whether a marker would go anywhere.
#[inline(always)]
pub fn is_on() -> bool {
    process::is_recording() || mirror::is_active()
}

/// True only if [`is_on`] is false. It calls nothing, which keeps a call site short.
#[inline(always)]
pub fn is_known_off() -> bool {
    process::is_known_off() && mirror::is_known_absent()
}

/// Whether a marker of `domain` goes anywhere, given that some do.
#[inline(always)]
pub fn is_wanted(domain: &Domain) -> bool {
    #[inline(never)]
    fn slowly(domain: &Domain) -> bool {
        domain.is_recorded() || mirror::is_active()
    }
    domain.is_known_on() || slowly(domain)
}

impl Domain {
    /// Its name.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Whether a marker that begins now is recorded.
    pub(crate) fn is_recorded(&self) -> bool {
        process::is_recording() && self.switch.is_on(|| self.name.as_bytes())
    }

    pub(crate) fn interned(&self) -> Name<'static> {
        let name = self.site.fixed(self.name);
        if self.unmirrored_id().is_none() && !mirror::is_active() {
            self.unmirrored_id.store(name.id, Ordering::Release);
        }
        name
    }

    /// True only if its markers are recorded whenever any are.
    #[inline(always)]
    pub(crate) fn is_known_on(&self) -> bool {
        self.switch.is_known_on()
    }

    /// Lets call sites begin its markers by themselves, if no other tool wants them.
    #[inline]
    pub(crate) fn open_to_sites(&self) {
        self.unmirrored_id().inspect(|id| self.for_sites.open(*id, &self.switch));
    }

    /// Its id, once it has one and no other tool wants markers: one load says that the fast path is open.
    #[inline(always)]
    pub(crate) fn unmirrored_id(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.unmirrored_id.load(Ordering::Acquire))
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.name).finish()
    }
}
