//! The symbols that the loader looks up: each fills one table of function pointers.

use std::ffi::c_void;

use level_zero_sys::ze;

use crate::api::{append, context, device, driver, event, fence, kernel, list, mem, module, queue};

/// The first version whose tables have every slot below. An older loader's tables are shorter.
const OLDEST_LOADER: u32 = ze::make_version(1, 17);

/// The numbers are positions in the `ze_*_dditable_t` structs. Other slots stay null, which the
/// loader reports as an unsupported feature.
macro_rules! tables {
    ($($symbol:ident { $($slot:literal => $function:path,)* })*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(version: u32, table: *mut *const c_void) -> ze::Status {
            if table.is_null() {
                return ze::ERROR_INVALID_NULL_POINTER;
            }
            if version < OLDEST_LOADER {
                return ze::ERROR_UNSUPPORTED_VERSION;
            }
            for (slot, function) in [$(($slot, $function as *const c_void)),*] {
                // SAFETY: the loader's table for this version has the slot.
                unsafe { table.add(slot).write(function) };
            }
            ze::SUCCESS
        }
    )*};
}

tables! {
    zeGetGlobalProcAddrTable {
        0 => driver::init,
        1 => driver::init_drivers,
    }
    zeGetDriverProcAddrTable {
        0 => driver::get,
        1 => driver::get_api_version,
        2 => driver::get_properties,
        4 => driver::get_extension_properties,
        5 => driver::get_extension_function_address,
    }
    zeGetDeviceProcAddrTable {
        0 => device::get,
        1 => device::get_sub_devices,
        2 => device::get_properties,
        3 => device::get_compute_properties,
        4 => device::get_module_properties,
        5 => device::get_command_queue_group_properties,
        6 => device::get_memory_properties,
        7 => device::get_memory_access_properties,
        8 => device::get_cache_properties,
        9 => device::get_image_properties,
        12 => device::can_access_peer,
        14 => device::get_global_timestamps,
        17 => device::get_pci_properties,
        18 => device::get_root_device,
    }
    zeGetContextProcAddrTable {
        0 => context::create,
        1 => context::destroy,
        4 => context::make_memory_resident,
    }
    zeGetCommandQueueProcAddrTable {
        0 => queue::create,
        1 => queue::destroy,
        2 => queue::execute_command_lists,
        3 => queue::synchronize,
        4 => queue::get_ordinal,
        5 => queue::get_index,
    }
    zeGetCommandListProcAddrTable {
        0 => list::create,
        1 => list::create_immediate,
        2 => list::destroy,
        3 => list::close,
        4 => list::reset,
        5 => append::write_global_timestamp,
        6 => append::barrier,
        8 => append::memory_copy,
        9 => append::memory_fill,
        18 => append::signal_event,
        19 => append::wait_on_events,
        20 => append::event_reset,
        21 => append::query_kernel_timestamps,
        22 => append::launch_kernel,
        28 => list::host_synchronize,
        29 => list::get_device_handle,
        30 => list::get_context_handle,
        31 => list::get_ordinal,
        32 => list::immediate_get_index,
        33 => list::is_immediate,
        41 => list::get_flags,
        42 => list::immediate_get_flags,
    }
    zeGetMemProcAddrTable {
        0 => mem::alloc_shared,
        1 => mem::alloc_device,
        2 => mem::alloc_host,
        3 => mem::free,
        4 => mem::get_alloc_properties,
        5 => mem::get_address_range,
    }
    zeGetFenceProcAddrTable {
        0 => fence::create,
        1 => fence::destroy,
        2 => fence::host_synchronize,
        3 => fence::query_status,
        4 => fence::reset,
    }
    zeGetEventPoolProcAddrTable {
        0 => event::pool_create,
        1 => event::pool_destroy,
        6 => event::pool_get_context_handle,
        7 => event::pool_get_flags,
    }
    zeGetEventProcAddrTable {
        0 => event::create,
        1 => event::destroy,
        2 => event::host_signal,
        3 => event::host_synchronize,
        4 => event::query_status,
        5 => event::host_reset,
        6 => event::query_kernel_timestamp,
        8 => event::get_event_pool,
    }
    zeGetModuleProcAddrTable {
        0 => module::create,
        1 => module::destroy,
        6 => module::get_properties,
    }
    zeGetModuleBuildLogProcAddrTable {
        0 => module::build_log_destroy,
    }
    zeGetKernelProcAddrTable {
        0 => kernel::create,
        1 => kernel::destroy,
        3 => kernel::set_group_size,
        4 => kernel::suggest_group_size,
        6 => kernel::set_argument_value,
        7 => kernel::set_indirect_access,
        10 => kernel::get_properties,
        11 => kernel::get_name,
    }
}
