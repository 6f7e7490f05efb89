//! Questions to the program's own Level Zero loader. None of them initialises it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{mem, ptr};

use kernspan_probe::dynamic::Library;
use level_zero_sys::{tracing_layer, ze};

#[derive(Clone, Copy)]
pub(super) struct Loader(pub Library);

impl Loader {
    pub fn if_loaded() -> Option<Self> {
        Library::if_loaded(ze::LIBRARY_NAME).map(Self)
    }

    /// The tracing layer that this loader would load.
    pub fn own_tracing_layer(&self) -> Option<Library> {
        let named = kernspan_probe::os::variable("ZEL_LIBRARY_PATH").map(PathBuf::from);
        let folder = named.or_else(|| Some(self.0.path()?.parent()?.to_owned()))?;
        let name = OsStr::from_bytes(tracing_layer::LIBRARY_NAME.to_bytes());
        crate::search::open(&folder.join(name)).ok()
    }

    /// False before the program has initialised Level Zero.
    pub fn has_driver(&self) -> bool {
        !self.drivers().is_empty()
    }

    pub fn drivers(&self) -> Vec<ze::DriverHandle> {
        // SAFETY: the symbol has this type, and `list` passes valid pointers.
        unsafe {
            let Ok(get) = self.0.symbol::<ze::DriverGet>(c"zeDriverGet") else { return Vec::new() };
            list(|count, drivers| get(count, drivers))
        }
    }

    /// The UUIDs and names of all devices, in the order in which the program sees them.
    pub fn devices(&self) -> Option<Vec<([u8; 16], Vec<u8>)>> {
        // SAFETY: the symbols have these types, and get handles of the loader and valid pointers.
        // All-zero properties are valid.
        unsafe {
            let get = self.0.symbol::<ze::DeviceGet>(c"zeDeviceGet").ok()?;
            let describe =
                self.0.symbol::<ze::DeviceGetProperties>(c"zeDeviceGetProperties").ok()?;
            let devices = |driver| list(|count, devices| get(driver, count, devices));
            let identify = |device| {
                let mut properties: ze::DeviceProperties = mem::zeroed();
                properties.header.stype = ze::STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
                describe(device, &mut properties);
                let name = properties.name.iter().take_while(|byte| **byte != 0);
                (properties.uuid, name.map(|byte| *byte as u8).collect())
            };
            Some(self.drivers().into_iter().flat_map(devices).map(identify).collect())
        }
    }
}

/// Asks for the count and then for the handles, as Level Zero's queries go.
fn list<H: Clone + Default>(query: impl Fn(*mut u32, *mut H) -> ze::Status) -> Vec<H> {
    let mut count = 0;
    if query(&mut count, ptr::null_mut()) != ze::SUCCESS || count == 0 {
        return Vec::new();
    }
    let mut handles = vec![H::default(); count as usize];
    let answered = query(&mut count, handles.as_mut_ptr()) == ze::SUCCESS;
    handles.truncate(if answered { count as usize } else { 0 });
    handles
}
