//! Domains, which group markers.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

use kernspan_probe::{Name, NameSite};

use crate::itt;

/// A group of markers: an ITT domain, and an OpenTelemetry scope. [`domain!`](crate::domain!) makes one.
pub struct Domain {
    name: &'static str,
    site: NameSite,
    id_without_itt: AtomicU32,
}

/// What `domain!` calls.
pub const fn new_domain(name: &'static str) -> Domain {
    Domain { name, site: NameSite::new(), id_without_itt: AtomicU32::new(0) }
}

impl Domain {
    /// Its name.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn interned(&self) -> Name<'static> {
        let name = self.site.fixed(self.name);
        if self.id_without_itt().is_none() && !itt::is_active() {
            self.id_without_itt.store(name.id, Ordering::Release);
        }
        name
    }

    /// Its id, once it has one and no ITT collector is there: one load says that the fast path is open.
    #[inline(always)]
    pub(crate) fn id_without_itt(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.id_without_itt.load(Ordering::Acquire))
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.name).finish()
    }
}
