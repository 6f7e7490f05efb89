//! `zeDevice*`: a small GPU with one queue group, no sub-devices and no images.

use level_zero_sys::ze;

use super::driver::{Driver, IS_NPU};
use crate::ffi::{Count, Handle, Out, Properties, c_text, entry_points};
use crate::{clock, memory};

pub const MAX_GROUP_SIZE: u32 = 1024;
pub const SUBGROUP_SIZE: u32 = 16;
pub const MAX_FILL_PATTERN: usize = 128;
pub const MAX_ARGUMENTS_SIZE: u32 = 2048;
/// Intel's, because its runtimes skip other vendors' devices.
const VENDOR_ID: u32 = 0x8086;

pub struct Device {
    pub index: u32,
}

impl Device {
    /// The last byte is the device's index.
    fn uuid(&self) -> [u8; 16] {
        let mut uuid = *b"kernspan-device\0";
        uuid[0] += u8::from(*IS_NPU);
        uuid[15] = self.index as u8;
        uuid
    }
}

entry_points! {
    fn get(driver: Handle<Driver>, count: Count, devices: Out<Handle<Device>>) {
        let handles: Vec<_> = driver.get()?.devices.iter().map(Handle::of).collect();
        // SAFETY: `count` belongs to `devices`.
        unsafe { count.list(&devices, &handles) }
    }

    fn get_sub_devices(_device: Handle<Device>, count: Count, _devices: Out<Handle<Device>>) {
        count.list_nothing()
    }

    fn get_root_device(_device: Handle<Device>, root: Out<Handle<Device>>) {
        root.write(Handle::NULL)
    }

    fn get_properties(device: Handle<Device>, properties: Properties<ze::DeviceProperties>) {
        let device = device.get()?;
        properties.describe(|header| ze::DeviceProperties {
            header,
            r#type: if *IS_NPU { ze::DEVICE_TYPE_VPU } else { ze::DEVICE_TYPE_GPU },
            vendor_id: VENDOR_ID,
            device_id: 0xffff,
            flags: 0,
            subdevice_id: 0,
            core_clock_rate: 1000,
            max_mem_alloc_size: memory::MAX_ALLOCATION as u64,
            max_hardware_contexts: 1024,
            max_command_queue_priority: 0,
            num_threads_per_eu: 1,
            physical_eu_simd_width: SUBGROUP_SIZE,
            num_eus_per_subslice: 1,
            num_subslices_per_slice: 1,
            num_slices: 1,
            timer_resolution: match header.stype {
                ze::STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 => clock::TIMER_HZ,
                _ => clock::NS_PER_TICK,
            },
            timestamp_valid_bits: *clock::TIMER_BITS,
            kernel_timestamp_valid_bits: *clock::TIMER_BITS,
            uuid: device.uuid(),
            name: c_text(&format!("kernspan software {} {}", if *IS_NPU { "NPU" } else { "GPU" }, device.index)),
        })
    }

    fn get_compute_properties(
        _device: Handle<Device>,
        properties: Properties<ze::DeviceComputeProperties>,
    ) {
        properties.describe(|header| ze::DeviceComputeProperties {
            header,
            max_total_group_size: MAX_GROUP_SIZE,
            max_group_size_x: MAX_GROUP_SIZE,
            max_group_size_y: MAX_GROUP_SIZE,
            max_group_size_z: MAX_GROUP_SIZE,
            max_group_count_x: u32::MAX,
            max_group_count_y: u32::MAX,
            max_group_count_z: u32::MAX,
            max_shared_local_memory: 64 << 10,
            num_sub_group_sizes: 1,
            sub_group_sizes: [SUBGROUP_SIZE, 0, 0, 0, 0, 0, 0, 0],
        })
    }

    fn get_module_properties(
        _device: Handle<Device>,
        properties: Properties<ze::DeviceModuleProperties>,
    ) {
        properties.describe(|header| ze::DeviceModuleProperties {
            header,
            spirv_version_supported: ze::make_version(1, 2),
            flags: 0,
            fp16_flags: 0,
            fp32_flags: ze::DEVICE_FP_FLAG_ROUND_TO_NEAREST | ze::DEVICE_FP_FLAG_INF_NAN,
            fp64_flags: 0,
            max_arguments_size: MAX_ARGUMENTS_SIZE,
            printf_buffer_size: 0,
            native_kernel_supported: [0; 16],
        })
    }

    fn get_command_queue_group_properties(
        _device: Handle<Device>,
        count: Count,
        properties: Properties<ze::CommandQueueGroupProperties>,
    ) {
        properties.describe_one(&count, |header| ze::CommandQueueGroupProperties {
            header,
            flags: ze::COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
                | ze::COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY,
            max_memory_fill_pattern_size: MAX_FILL_PATTERN,
            num_queues: 1,
        })
    }

    fn get_memory_properties(
        _device: Handle<Device>,
        count: Count,
        properties: Properties<ze::DeviceMemoryProperties>,
    ) {
        properties.describe_one(&count, |header| ze::DeviceMemoryProperties {
            header,
            flags: 0,
            max_clock_rate: 1000,
            max_bus_width: 64,
            total_size: memory::MAX_ALLOCATION as u64,
            name: c_text("host memory"),
        })
    }

    fn get_memory_access_properties(
        _device: Handle<Device>,
        properties: Properties<ze::DeviceMemoryAccessProperties>,
    ) {
        properties.describe(|header| ze::DeviceMemoryAccessProperties {
            header,
            host_alloc_capabilities: ze::MEMORY_ACCESS_CAP_FLAG_RW,
            device_alloc_capabilities: ze::MEMORY_ACCESS_CAP_FLAG_RW,
            shared_single_device_alloc_capabilities: ze::MEMORY_ACCESS_CAP_FLAG_RW,
            shared_cross_device_alloc_capabilities: ze::MEMORY_ACCESS_CAP_FLAG_RW,
            shared_system_alloc_capabilities: 0,
        })
    }

    fn get_cache_properties(
        _device: Handle<Device>,
        count: Count,
        properties: Properties<ze::DeviceCacheProperties>,
    ) {
        properties.describe_one(&count, |header| ze::DeviceCacheProperties {
            header,
            flags: 0,
            cache_size: 1 << 20,
        })
    }

    fn get_image_properties(
        _device: Handle<Device>,
        properties: Properties<ze::DeviceImageProperties>,
    ) {
        properties.describe(|header| ze::DeviceImageProperties {
            header,
            max_image_dims_1d: 0,
            max_image_dims_2d: 0,
            max_image_dims_3d: 0,
            max_image_buffer_size: 0,
            max_image_array_slices: 0,
            max_samplers: 0,
            max_read_image_args: 0,
            max_write_image_args: 0,
        })
    }

    fn get_pci_properties(device: Handle<Device>, properties: Properties<ze::PciProperties>) {
        let bus = device.get()?.index + 1;
        properties.describe(|header| ze::PciProperties {
            header,
            address: ze::PciAddress { domain: 0, bus, device: 0, function: 0 },
            // -1 stands for unknown.
            max_speed: ze::PciSpeed { gen_version: -1, width: -1, max_bandwidth: -1 },
        })
    }

    fn can_access_peer(_device: Handle<Device>, _peer: Handle<Device>, answer: Out<bool>) {
        answer.write(true)
    }

    fn get_global_timestamps(_device: Handle<Device>, host_ns: Out<u64>, ticks: Out<u64>) {
        let now = clock::host_ns();
        host_ns.write(now)?;
        ticks.write(clock::ticks_at(now))
    }
}
