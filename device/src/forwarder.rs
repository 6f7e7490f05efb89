//! The forwarder: a small library, loaded from memory, that passes a runtime's calls on to this
//! executable. Runtimes find a tool with `dlopen`, which cannot open an executable.

use std::env;
use std::ffi::{CString, c_int};
use std::sync::LazyLock;

use kernspan_probe::dynamic::{Library, is_our_collector};
use kernspan_probe::process::ENGINE_VARIABLE;
use kernspan_probe::{os, warn};

use crate::tool_variable::ToolVariable;
use crate::vendors;

const SONAME: &str = env!("FORWARDER_SONAME");
const FORWARDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/forwarder.c.so"));

/// Child processes inherit the variables. They find no library of that name, and go on without.
pub(crate) fn install() {
    let loaded = LazyLock::new(load);
    for variable in vendors::tool_variables() {
        let given = env::var_os(variable.name()).unwrap_or_default();
        if env::split_paths(&given)
            .any(|it| it.as_os_str() != SONAME && is_our_collector(it.as_ref()))
        {
            continue;
        }
        match variable.value(SONAME.as_ref(), None).map(|value| (value, &*loaded, variable)) {
            Ok((value, Ok(()), _)) => os::set_variable(variable.name(), &value),
            Ok((_, Err(reason), ToolVariable::Single { subject, .. })) => {
                warn(format_args!("{subject} not traced: {reason}"));
            }
            // A loader that starts without our layer is reported then.
            Ok((_, Err(_), ToolVariable::List(_))) => {}
            // The launcher has already warned.
            Err(_) if is_launched() => {}
            Err(warning) => warn(warning),
        }
    }
}

fn is_launched() -> bool {
    env::var_os(ENGINE_VARIABLE).is_some()
}

fn load() -> Result<(), String> {
    let library = Library::from_bytes(FORWARDER)?;
    macro_rules! set_targets {
        ($($name:ident($($argument:ident: $type:ty),*) else $status:literal => $function:path;)*) => {$({
            unsafe extern "C" fn target($($argument: $type),*) -> c_int {
                // Under the launcher, the copy to drain is the injected library's.
                kernspan_probe::contain_panic(|| (!is_launched()).then(vendors::share_drain));
                // SAFETY: the runtime passes what this entry point takes.
                #[allow(unused_unsafe)]
                unsafe { $function($($argument),*) }
            }
            let name = CString::new(concat!(stringify!($name), "_target")).unwrap_or_default();
            // SAFETY: the build script defines the symbol as a pointer to a function.
            unsafe { *library.symbol::<*mut *const ()>(&name)? = target as *const () };
        })*};
    }
    crate::entry_points!(set_targets);
    Ok(())
}
