//! The core API of Level Zero and its loader (`libze_loader.so.1`).

use core::ffi::{CStr, c_char, c_void};

/// The loader's name.
pub const LIBRARY_NAME: &CStr = c"libze_loader.so.1";

/// `ze_result_t`
pub type Status = u32;
/// `ze_structure_type_t`
pub type StructureType = u32;

macro_rules! c_handles {
    ($($name:ident = $c_name:literal,)*) => {$(
        #[doc = concat!("`", $c_name, "`")]
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub *mut c_void);
    )*};
}

c_handles! {
    DriverHandle = "ze_driver_handle_t",
    DeviceHandle = "ze_device_handle_t",
    ContextHandle = "ze_context_handle_t",
    CommandQueueHandle = "ze_command_queue_handle_t",
    CommandListHandle = "ze_command_list_handle_t",
    FenceHandle = "ze_fence_handle_t",
    EventHandle = "ze_event_handle_t",
    ModuleHandle = "ze_module_handle_t",
    ModuleBuildLogHandle = "ze_module_build_log_handle_t",
    KernelHandle = "ze_kernel_handle_t",
}

c_constants! { "ZE_RESULT_", Status:
    SUCCESS = 0,
    NOT_READY = 1,
    ERROR_DEVICE_LOST = 0x7000_0001,
    ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002,
    ERROR_UNINITIALIZED = 0x7800_0001,
    ERROR_UNSUPPORTED_VERSION = 0x7800_0002,
    ERROR_UNSUPPORTED_FEATURE = 0x7800_0003,
    ERROR_INVALID_ARGUMENT = 0x7800_0004,
    ERROR_INVALID_NULL_HANDLE = 0x7800_0005,
    ERROR_INVALID_NULL_POINTER = 0x7800_0007,
    ERROR_INVALID_SIZE = 0x7800_0008,
    ERROR_UNSUPPORTED_SIZE = 0x7800_0009,
    ERROR_UNSUPPORTED_ALIGNMENT = 0x7800_000a,
    ERROR_INVALID_KERNEL_ARGUMENT_INDEX = 0x7800_0015,
    ERROR_INVALID_COMMAND_LIST_TYPE = 0x7800_0019,
    ERROR_UNKNOWN = 0x7fff_fffe,
}

c_constants! { "ZE_", StructureType:
    STRUCTURE_TYPE_CONTEXT_DESC = 0xd,
    STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe,
    STRUCTURE_TYPE_COMMAND_LIST_DESC = 0xf,
    STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15,
    STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16,
    STRUCTURE_TYPE_MODULE_DESC = 0x1b,
    STRUCTURE_TYPE_KERNEL_DESC = 0x1d,
    STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 = 0x2_0006,
    STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC = 0x2_0021,
    STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC = 0x2_0014,
}

c_constants! { "ZE_", u32:
    INIT_FLAG_GPU_ONLY = 1,
    INIT_FLAG_VPU_ONLY = 2,
    INIT_DRIVER_TYPE_FLAG_GPU = 1,
    INIT_DRIVER_TYPE_FLAG_NPU = 2,
    DEVICE_TYPE_GPU = 1,
    DEVICE_TYPE_VPU = 5,
    DEVICE_FP_FLAG_INF_NAN = 2,
    DEVICE_FP_FLAG_ROUND_TO_NEAREST = 4,
    COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1,
    COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 2,
    COMMAND_QUEUE_FLAG_IN_ORDER = 2,
    COMMAND_QUEUE_MODE_SYNCHRONOUS = 1,
    COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2,
    COMMAND_LIST_FLAG_IN_ORDER = 8,
    FENCE_FLAG_SIGNALED = 1,
    MEMORY_ACCESS_CAP_FLAG_RW = 1,
    MEMORY_TYPE_UNKNOWN = 0,
    MEMORY_TYPE_HOST = 1,
    MEMORY_TYPE_DEVICE = 2,
    MEMORY_TYPE_SHARED = 3,
    MODULE_FORMAT_NATIVE = 1,
}

/// `ZE_MAKE_VERSION`
pub const fn make_version(major: u32, minor: u32) -> u32 {
    (major << 16) | (minor & 0xffff)
}

impl Header {
    /// A header with no extensions.
    pub const fn new(stype: StructureType) -> Self {
        Self { stype, next: core::ptr::null_mut() }
    }
}

c_struct! {
    /// `ze_base_properties_t`: the first two fields of every descriptor and property struct.
    struct Header, size 16 {
        stype: StructureType = 0,
        next: *mut c_void = 8,
    }

    /// `ze_init_driver_type_desc_t`
    struct InitDriverTypeDesc, size 24 {
        header: Header = 0,
        flags: u32 = 16,
    }

    /// `ze_driver_properties_t`
    struct DriverProperties, size 40 {
        header: Header = 0,
        uuid: [u8; 16] = 16,
        driver_version: u32 = 32,
    }

    /// `ze_driver_extension_properties_t`
    struct DriverExtensionProperties, size 260 {
        name: [c_char; 256] = 0,
        version: u32 = 256,
    }

    /// `ze_device_properties_t`
    struct DeviceProperties, size 368 {
        header: Header = 0,
        r#type: u32 = 16,
        vendor_id: u32 = 20,
        device_id: u32 = 24,
        flags: u32 = 28,
        subdevice_id: u32 = 32,
        core_clock_rate: u32 = 36,
        max_mem_alloc_size: u64 = 40,
        max_hardware_contexts: u32 = 48,
        max_command_queue_priority: u32 = 52,
        num_threads_per_eu: u32 = 56,
        physical_eu_simd_width: u32 = 60,
        num_eus_per_subslice: u32 = 64,
        num_subslices_per_slice: u32 = 68,
        num_slices: u32 = 72,
        /// In Hz under [`STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2`], else in nanoseconds per tick.
        timer_resolution: u64 = 80,
        timestamp_valid_bits: u32 = 88,
        kernel_timestamp_valid_bits: u32 = 92,
        uuid: [u8; 16] = 96,
        name: [c_char; 256] = 112,
    }

    /// `ze_device_compute_properties_t`
    struct DeviceComputeProperties, size 88 {
        header: Header = 0,
        max_total_group_size: u32 = 16,
        max_group_size_x: u32 = 20,
        max_group_size_y: u32 = 24,
        max_group_size_z: u32 = 28,
        max_group_count_x: u32 = 32,
        max_group_count_y: u32 = 36,
        max_group_count_z: u32 = 40,
        max_shared_local_memory: u32 = 44,
        num_sub_group_sizes: u32 = 48,
        sub_group_sizes: [u32; 8] = 52,
    }

    /// `ze_device_module_properties_t`
    struct DeviceModuleProperties, size 64 {
        header: Header = 0,
        spirv_version_supported: u32 = 16,
        flags: u32 = 20,
        fp16_flags: u32 = 24,
        fp32_flags: u32 = 28,
        fp64_flags: u32 = 32,
        max_arguments_size: u32 = 36,
        printf_buffer_size: u32 = 40,
        native_kernel_supported: [u8; 16] = 44,
    }

    /// `ze_command_queue_group_properties_t`
    struct CommandQueueGroupProperties, size 40 {
        header: Header = 0,
        flags: u32 = 16,
        max_memory_fill_pattern_size: usize = 24,
        num_queues: u32 = 32,
    }

    /// `ze_device_memory_properties_t`
    struct DeviceMemoryProperties, size 296 {
        header: Header = 0,
        flags: u32 = 16,
        max_clock_rate: u32 = 20,
        max_bus_width: u32 = 24,
        total_size: u64 = 32,
        name: [c_char; 256] = 40,
    }

    /// `ze_device_memory_access_properties_t`
    struct DeviceMemoryAccessProperties, size 40 {
        header: Header = 0,
        host_alloc_capabilities: u32 = 16,
        device_alloc_capabilities: u32 = 20,
        shared_single_device_alloc_capabilities: u32 = 24,
        shared_cross_device_alloc_capabilities: u32 = 28,
        shared_system_alloc_capabilities: u32 = 32,
    }

    /// `ze_device_cache_properties_t`
    struct DeviceCacheProperties, size 32 {
        header: Header = 0,
        flags: u32 = 16,
        cache_size: usize = 24,
    }

    /// `ze_device_image_properties_t`
    struct DeviceImageProperties, size 56 {
        header: Header = 0,
        max_image_dims_1d: u32 = 16,
        max_image_dims_2d: u32 = 20,
        max_image_dims_3d: u32 = 24,
        max_image_buffer_size: u64 = 32,
        max_image_array_slices: u32 = 40,
        max_samplers: u32 = 44,
        max_read_image_args: u32 = 48,
        max_write_image_args: u32 = 52,
    }

    /// `ze_pci_address_ext_t`
    struct PciAddress, size 16 {
        domain: u32 = 0,
        bus: u32 = 4,
        device: u32 = 8,
        function: u32 = 12,
    }

    /// `ze_pci_speed_ext_t`
    struct PciSpeed, size 16 {
        gen_version: i32 = 0,
        width: i32 = 4,
        max_bandwidth: i64 = 8,
    }

    /// `ze_pci_ext_properties_t`
    struct PciProperties, size 48 {
        header: Header = 0,
        address: PciAddress = 16,
        max_speed: PciSpeed = 32,
    }

    /// `ze_context_desc_t`
    struct ContextDesc, size 24 {
        header: Header = 0,
        flags: u32 = 16,
    }

    /// `ze_command_queue_desc_t`
    struct CommandQueueDesc, size 40 {
        header: Header = 0,
        ordinal: u32 = 16,
        index: u32 = 20,
        flags: u32 = 24,
        mode: u32 = 28,
        priority: u32 = 32,
    }

    /// `ze_command_list_desc_t`
    struct CommandListDesc, size 24 {
        header: Header = 0,
        command_queue_group_ordinal: u32 = 16,
        flags: u32 = 20,
    }

    /// `ze_device_mem_alloc_desc_t`
    struct DeviceMemAllocDesc, size 24 {
        header: Header = 0,
        flags: u32 = 16,
        ordinal: u32 = 20,
    }

    /// `ze_host_mem_alloc_desc_t`
    struct HostMemAllocDesc, size 24 {
        header: Header = 0,
        flags: u32 = 16,
    }

    /// `ze_memory_allocation_properties_t`
    struct MemoryAllocationProperties, size 40 {
        header: Header = 0,
        r#type: u32 = 16,
        id: u64 = 24,
        page_size: u64 = 32,
    }

    /// `ze_fence_desc_t`
    struct FenceDesc, size 24 {
        header: Header = 0,
        flags: u32 = 16,
    }

    /// `ze_event_pool_desc_t`
    struct EventPoolDesc, size 24 {
        header: Header = 0,
        flags: u32 = 16,
        count: u32 = 20,
    }

    /// `ze_event_desc_t`
    struct EventDesc, size 32 {
        header: Header = 0,
        index: u32 = 16,
        signal: u32 = 20,
        wait: u32 = 24,
    }

    /// `ze_kernel_timestamp_data_t`, in device ticks.
    struct KernelTimestampData, size 16 {
        kernel_start: u64 = 0,
        kernel_end: u64 = 8,
    }

    /// `ze_kernel_timestamp_result_t`
    struct KernelTimestampResult, size 32 {
        global: KernelTimestampData = 0,
        context: KernelTimestampData = 16,
    }

    /// `ze_module_desc_t`
    struct ModuleDesc, size 56 {
        header: Header = 0,
        format: u32 = 16,
        input_size: usize = 24,
        input_module: *const u8 = 32,
        build_flags: *const c_char = 40,
        constants: *const c_void = 48,
    }

    /// `ze_module_properties_t`
    struct ModuleProperties, size 24 {
        header: Header = 0,
        flags: u32 = 16,
    }

    /// `ze_kernel_desc_t`
    struct KernelDesc, size 32 {
        header: Header = 0,
        flags: u32 = 16,
        kernel_name: *const c_char = 24,
    }

    /// `ze_kernel_properties_t`
    struct KernelProperties, size 96 {
        header: Header = 0,
        num_kernel_args: u32 = 16,
        required_group_size_x: u32 = 20,
        required_group_size_y: u32 = 24,
        required_group_size_z: u32 = 28,
        required_num_sub_groups: u32 = 32,
        required_subgroup_size: u32 = 36,
        max_subgroup_size: u32 = 40,
        max_num_subgroups: u32 = 44,
        local_mem_size: u32 = 48,
        private_mem_size: u32 = 52,
        spill_mem_size: u32 = 56,
        uuid: [u8; 32] = 60,
    }

    /// `ze_group_count_t`
    struct GroupCount, size 12 {
        group_count_x: u32 = 0,
        group_count_y: u32 = 4,
        group_count_z: u32 = 8,
    }
}

c_functions! { "ze", Status:
    Init(flags: u32);
    /// Initialises nothing: before `zeInit` it returns [`ERROR_UNINITIALIZED`].
    DriverGet(count: *mut u32, drivers: *mut DriverHandle);
    DriverGetApiVersion(driver: DriverHandle, version: *mut u32);
    CommandListIsImmediate(list: CommandListHandle, answer: *mut u8);
    DeviceGet(driver: DriverHandle, count: *mut u32, devices: *mut DeviceHandle);
    InitDrivers(count: *mut u32, drivers: *mut DriverHandle, desc: *const InitDriverTypeDesc);
    DeviceGetSubDevices(device: DeviceHandle, count: *mut u32, devices: *mut DeviceHandle);
    CommandListGetDeviceHandle(list: CommandListHandle, device: *mut DeviceHandle);
    DeviceGetProperties(device: DeviceHandle, properties: *mut DeviceProperties);
    ContextCreate(driver: DriverHandle, desc: *const ContextDesc, context: *mut ContextHandle);
    ContextDestroy(context: ContextHandle);
    CommandQueueCreate(
        context: ContextHandle,
        device: DeviceHandle,
        desc: *const CommandQueueDesc,
        queue: *mut CommandQueueHandle,
    );
    CommandQueueDestroy(queue: CommandQueueHandle);
    CommandQueueExecuteCommandLists(
        queue: CommandQueueHandle,
        count: u32,
        lists: *mut CommandListHandle,
        fence: FenceHandle,
    );
    CommandQueueSynchronize(queue: CommandQueueHandle, timeout_ns: u64);
    CommandListCreate(
        context: ContextHandle,
        device: DeviceHandle,
        desc: *const CommandListDesc,
        list: *mut CommandListHandle,
    );
    CommandListCreateImmediate(
        context: ContextHandle,
        device: DeviceHandle,
        desc: *const CommandQueueDesc,
        list: *mut CommandListHandle,
    );
    CommandListDestroy(list: CommandListHandle);
    CommandListClose(list: CommandListHandle);
    CommandListHostSynchronize(list: CommandListHandle, timeout_ns: u64);
    CommandListAppendMemoryCopy(
        list: CommandListHandle,
        destination: *mut c_void,
        source: *const c_void,
        size: usize,
        signal: EventHandle,
        wait_count: u32,
        waits: *mut EventHandle,
    );
    CommandListAppendMemoryFill(
        list: CommandListHandle,
        destination: *mut c_void,
        pattern: *const c_void,
        pattern_size: usize,
        size: usize,
        signal: EventHandle,
        wait_count: u32,
        waits: *mut EventHandle,
    );
    CommandListAppendLaunchKernel(
        list: CommandListHandle,
        kernel: KernelHandle,
        groups: *const GroupCount,
        signal: EventHandle,
        wait_count: u32,
        waits: *mut EventHandle,
    );
    MemAllocDevice(
        context: ContextHandle,
        desc: *const DeviceMemAllocDesc,
        size: usize,
        alignment: usize,
        device: DeviceHandle,
        pointer: *mut *mut c_void,
    );
    MemAllocHost(
        context: ContextHandle,
        desc: *const HostMemAllocDesc,
        size: usize,
        alignment: usize,
        pointer: *mut *mut c_void,
    );
    MemFree(context: ContextHandle, pointer: *mut c_void);
    ModuleCreate(
        context: ContextHandle,
        device: DeviceHandle,
        desc: *const ModuleDesc,
        module: *mut ModuleHandle,
        build_log: *mut ModuleBuildLogHandle,
    );
    ModuleDestroy(module: ModuleHandle);
    KernelCreate(module: ModuleHandle, desc: *const KernelDesc, kernel: *mut KernelHandle);
    KernelDestroy(kernel: KernelHandle);
    KernelSetGroupSize(kernel: KernelHandle, x: u32, y: u32, z: u32);
    KernelSetArgumentValue(kernel: KernelHandle, index: u32, size: usize, value: *const c_void);
}
