//! Raw declarations for the parts of oneAPI Level Zero ([`ze`]) and of Intel's Profiling Tools
//! Interface ([`pti`]) that kernspan uses.
//!
//! Nothing is linked. Open the library with `dlopen` and cast each symbol to its function-pointer
//! type. C enums are plain integers, because a newer library may return values not listed here.

#![no_std]

/// Declares a C struct. Sizes and offsets are those of 64-bit targets, and are checked there.
macro_rules! c_struct {
    ($(
        $(#[$meta:meta])*
        struct $name:ident, size $size:literal {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $offset:literal,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        #[allow(missing_docs, reason = "the fields are those of the C struct")]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        #[cfg(target_pointer_width = "64")]
        const _: () = {
            assert!(size_of::<$name>() == $size);
            $(assert!(core::mem::offset_of!($name, $field) == $offset);)*
        };
    )*};
}

/// Declares integer constants, each documented by its C name.
macro_rules! c_constants {
    ($prefix:literal, $type:ty: $($name:ident = $value:expr,)*) => {$(
        #[doc = concat!("`", $prefix, stringify!($name), "`")]
        pub const $name: $type = $value;
    )*};
}

/// Declares function-pointer types, each documented by its symbol.
macro_rules! c_functions {
    ($prefix:literal, $result:ty: $(
        $(#[$meta:meta])*
        $name:ident($($argument:ident: $type:ty),* $(,)?);
    )*) => {$(
        #[doc = concat!("`", $prefix, stringify!($name), "`")]
        #[doc = ""]
        $(#[$meta])*
        pub type $name = unsafe extern "C" fn($($argument: $type),*) -> $result;
    )*};
}

pub mod pti;
pub mod tracing_layer;
pub mod ze;

/// Where this crate's source lies, for kernspan's build of its injected library.
#[doc(hidden)]
pub const SOURCE: (&str, &str) = (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR"));
