//! The check of `kernspan doctor`.

use std::ptr;

use kernspan_opencl_sys as cl;
use kernspan_probe::dynamic::Library;

use super::{loaders, next};

/// The loader and its platforms, or why OpenCL would not be traced.
pub(super) fn loader() -> Result<String, String> {
    let library = Library::open(cl::LIBRARY_NAME).map_err(|reason| {
        format!("{reason}; install the loader (`ocl-icd-libopencl1` or `ocl-icd`)")
    })?;
    let path = library.path().unwrap_or_default();
    loaders::lacks_layers(&path).map_or(Ok(()), Err)?;
    let (mut platforms, mut count) = ([ptr::null_mut(); 64], 0);
    // SAFETY: the symbols have these types, and there is as much room as they are told.
    let names: Vec<_> = unsafe {
        let get_info = library.symbol(c"clGetPlatformInfo")?;
        let get_platforms = library.symbol::<cl::GetPlatformIds>(c"clGetPlatformIDs")?;
        get_platforms(platforms.len() as u32, platforms.as_mut_ptr(), &mut count);
        let owned = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let name = |platform| next::with_text(get_info, platform, cl::PLATFORM_NAME, owned);
        platforms.into_iter().take(count as usize).filter_map(name).collect()
    };
    if names.is_empty() {
        return Err(format!(
            "{} finds no platform; install your GPU's OpenCL driver, such as `intel-opencl-icd`",
            path.display()
        ));
    }
    Ok(format!("{}, with {}", path.display(), names.join(", ")))
}
