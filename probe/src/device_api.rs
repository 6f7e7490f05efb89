//! The table of GPU APIs: all that the engine, the model and the formats know about a vendor.

/// One row of the table.
pub struct ApiInfo {
    /// The value of the `gpu.api` attribute.
    pub name: &'static str,
    /// The name as the vendor writes it.
    pub title: &'static str,
    /// Its value in Perfetto's `InternedGraphicsContext.Api`, or zero if it has none.
    pub perfetto_id: u64,
    /// Whether work names its launch only by correlation id, and nested calls share that id.
    pub joins_by_correlation: bool,
    /// Whether kernel records have registers and shared memory.
    pub reports_resources: bool,
}

macro_rules! device_apis {
    ($($(#[$attribute:meta])* $api:ident $info:tt)*) => {
        /// The GPU API that launched some work.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[expect(missing_docs, reason = "each row has its title")]
        pub enum DeviceApi { $($(#[$attribute])* $api),* }

        impl DeviceApi {
            /// Every API, indexed by its number in a record.
            pub const ALL: &[Self] = &[$(Self::$api),*];

            /// This API's row.
            #[inline]
            pub const fn info(self) -> &'static ApiInfo {
                match self { $(Self::$api => &ApiInfo $info),* }
            }
        }
    };
}

// Records hold a row's position, so new rows go last.
device_apis! {
    #[default]
    LevelZero { name: "level_zero", title: "Level Zero", perfetto_id: 0, joins_by_correlation: false, reports_resources: false }
    Cuda { name: "cuda", title: "CUDA", perfetto_id: 4, joins_by_correlation: true, reports_resources: true }
    OpenCl { name: "opencl", title: "OpenCL", perfetto_id: 3, joins_by_correlation: false, reports_resources: false }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A released probe may write the records that a later engine reads.
    #[test]
    fn released_apis_keep_their_numbers_and_names() {
        let rows = DeviceApi::ALL.iter().map(|api| (*api as u32, api.info().name));
        assert_eq!(Vec::from_iter(rows.take(3)), [(0, "level_zero"), (1, "cuda"), (2, "opencl")]);
    }
}
