//! Buffers, each with an allocation of its own.

use std::cmp::Reverse;
use std::ptr::NonNull;
use std::sync::Arc;

use ash::vk;
use ash::vk::MemoryPropertyFlags as Flags;
use lazaret_backend::Fault;

use super::{Device, Kind, fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Device,
    /// Mapped, for the host to fill or read.
    Host,
    /// The host's memory, for the device alone to read. The driver allocates it and is given a copy,
    /// since amdgpu refuses to import a mapped file.
    AcrossTheBus,
}

/// Its owner keeps it alive, and its mapped bytes untouched, while the GPU uses it.
pub(crate) struct Buffer {
    device: Arc<Device>,
    pub(super) raw: vk::Buffer,
    memory: vk::DeviceMemory,
    mapped: Option<NonNull<u8>>,
    pub address: u64,
    pub size: u64,
}

// SAFETY: the mapping belongs to this value alone, and Vulkan's handles may move between threads.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) fn new(device: &Arc<Device>, size: u64, location: Location) -> Result<Self, Fault> {
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER
            | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS
            | vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default().size(size).usage(usage);
        let api = &device.raw;
        // SAFETY: each call gets handles that the calls before it made. `Drop` accepts null ones.
        unsafe {
            let raw = api.create_buffer(&info, None).map_err(fault("vkCreateBuffer"))?;
            let memory = vk::DeviceMemory::null();
            let mut buffer =
                Self { device: device.clone(), raw, memory, mapped: None, address: 0, size };
            buffer.memory = allocate(device, api.get_buffer_memory_requirements(raw), location)?;
            api.bind_buffer_memory(raw, buffer.memory, 0).map_err(fault("vkBindBufferMemory"))?;
            buffer.address =
                api.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(raw));
            if location == Location::Host {
                let start = api.map_memory(buffer.memory, 0, size, vk::MemoryMapFlags::empty());
                buffer.mapped = NonNull::new(start.map_err(fault("vkMapMemory"))?.cast());
            }
            Ok(buffer)
        }
    }

    /// The bytes of a host buffer. A device buffer shows none.
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        match self.mapped {
            // SAFETY: the mapping is `size` bytes long, coherent, and borrowed through `self`.
            Some(start) => unsafe {
                std::slice::from_raw_parts_mut(start.as_ptr(), self.size as usize)
            },
            None => &mut [],
        }
    }
}

/// Tries the memory types that suit, best first.
fn allocate(
    device: &Device,
    needs: vk::MemoryRequirements,
    location: Location,
) -> Result<vk::DeviceMemory, Fault> {
    let (memory, free) = device.physical.memory();
    let (required, preferred) = match (location, device.physical.kind) {
        (Location::Host, _) => (Flags::HOST_VISIBLE | Flags::HOST_COHERENT, Flags::HOST_CACHED),
        (Location::AcrossTheBus, _) => (Flags::HOST_VISIBLE, Flags::HOST_CACHED),
        // Spilling across the bus would be silent, and many times slower.
        (Location::Device, Kind::Discrete) => (Flags::DEVICE_LOCAL, Flags::DEVICE_LOCAL),
        (Location::Device, _) => (Flags::empty(), Flags::DEVICE_LOCAL),
    };
    let mut ordinary =
        Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    if (location, device.physical.kind) == (Location::AcrossTheBus, Kind::Discrete) {
        ordinary &= !Flags::DEVICE_LOCAL;
    }
    let mut types: Vec<_> = (memory.memory_types_as_slice().iter().enumerate())
        .filter(|&(index, _)| needs.memory_type_bits >> index & 1 == 1)
        .filter(|(_, kind)| {
            kind.property_flags.contains(required) && ordinary.contains(kind.property_flags)
        })
        .collect();
    types.sort_by_key(|(_, kind)| {
        let has_room = free[kind.heap_index as usize] >= needs.size;
        Reverse((has_room, kind.property_flags.contains(preferred)))
    });

    let mut result = Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY);
    for (index, _) in types {
        let mut flags =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(index as u32)
            .push_next(&mut flags);
        // SAFETY: the type is one of this device's.
        result = result.or_else(|_| unsafe { device.raw.allocate_memory(&info, None) });
    }
    result.map_err(fault("vkAllocateMemory"))
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the owner has waited for the work that used it.
        self.device.destroy(|raw| unsafe {
            raw.destroy_buffer(self.raw, None);
            raw.free_memory(self.memory, None);
        });
    }
}
