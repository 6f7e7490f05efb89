//! Domains, which group markers.

use std::fmt;

use kernspan_probe::{Name, NameSite};

/// A group of markers: an ITT domain, and an OpenTelemetry scope. [`domain!`](crate::domain!) makes one.
pub struct Domain {
    name: &'static str,
    site: NameSite,
}

/// What `domain!` calls.
pub const fn new_domain(name: &'static str) -> Domain {
    Domain { name, site: NameSite::new() }
}

impl Domain {
    /// Its name.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    #[inline(always)]
    pub(crate) fn interned(&self) -> Name<'static> {
        self.site.fixed(self.name)
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.name).finish()
    }
}
