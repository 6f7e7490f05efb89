//! The checks of `kernspan doctor`, which unlike the collector may initialise Level Zero.

use kernspan_probe::dynamic::Library;
use level_zero_sys::ze;

use super::loader::Loader;
use super::{find, hooks, pti};

/// The loader, its tracing layer and its devices.
pub(super) fn loader() -> Result<String, String> {
    let library = Library::open(ze::LIBRARY_NAME).map_err(|reason| {
        format!("{reason}; install the loader (`libze1` or `level-zero`), or add its folder to LD_LIBRARY_PATH")
    })?;
    let (loader, path) = (Loader(library), library.path().unwrap_or_default());
    super::check_enable_variable()?;
    hooks::open_layer(Some(&loader))?;
    // SAFETY: the symbol has this type.
    unsafe { library.symbol::<ze::Init>(c"zeInit")?(0) };
    let devices =
        Vec::from_iter(loader.drivers().into_iter().flat_map(|driver| loader.devices(driver)));
    let names: Vec<_> = devices.iter().map(|it| String::from_utf8_lossy(&it.name)).collect();
    if names.is_empty() {
        return Err(format!(
            "{} finds no device; install Intel's GPU driver, and join the group that owns /dev/dri/renderD*",
            path.display()
        ));
    }
    Ok(format!("{}, with {}", path.display(), names.join(", ")))
}

/// PTI, which is also started if [`loader`] has found a GPU.
pub(super) fn pti() -> Result<String, String> {
    let library = find::pti()?;
    let version @ [major, minor, patch] = pti::version(library)?;
    if Loader::if_loaded().is_some_and(|loader| loader.has_gpu()) {
        pti::start()?;
    }
    let path = library.path().unwrap_or_default();
    let advice = if version < pti::FIRST_WITH_REPLAYS {
        "; it misses replays, so `pip install --upgrade intel-pti`"
    } else {
        ""
    };
    Ok(format!("{major}.{minor}.{patch} at {}{advice}", path.display()))
}
