//! Leaves the names of domains and markers in the binary, for `kernspan markers`.

#[cfg(feature = "macros")]
#[doc(hidden)]
#[macro_export]
macro_rules! __list {
    (domain $name:expr) => {
        $crate::__list!(@ DOMAIN, $name, $name)
    };
    ($kind:ident $domain:path, $name:expr) => {
        $crate::__private::if_constant! {
            ($domain) ($name)
            { $crate::__list!(@ $kind, $domain.name(), $name); }
            { $crate::__list!(@ UNKNOWN, "", ""); }
        }
    };
    // Items are not hygienic, so this one's name is one that no user's constant has.
    (@ $kind:ident, $domain:expr, $name:expr) => {{
        #[used]
        static __KERNSPAN_ENTRY: [u8; $crate::__private::listing::Entry::size($name)] =
            $crate::__private::listing::Entry::write(
                $crate::__private::listing::kind::$kind,
                $domain,
                $name,
            );
    }};
}

#[cfg(not(feature = "macros"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __list {
    ($($unused:tt)*) => {};
}
