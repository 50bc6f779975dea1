//! An opened GPU and its one queue.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ash::{ext, khr, vk};
use lazaret_backend::Fault;

use super::{PUSH_BYTES, Physical, fault};

pub(crate) struct Device {
    pub physical: Physical,
    pub(super) raw: ash::Device,
    pub(super) queue: Mutex<vk::Queue>,
    /// Every pipeline has the same layout: push constants and nothing else.
    pub(super) layout: vk::PipelineLayout,
    pub(super) explains_losses: bool,
    abandoned: AtomicBool,
}

impl Device {
    pub(crate) fn open(physical: Physical) -> Result<Arc<Self>, Fault> {
        let offered = physical.capabilities;
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(physical.queue_family)
            .queue_priorities(&[1.0])];
        let mut features11 =
            vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(true);
        let mut features12 = vk::PhysicalDeviceVulkan12Features::default()
            .buffer_device_address(true)
            .storage_buffer8_bit_access(true)
            .shader_float16(offered.matrices.is_some())
            .shader_int8(offered.integer_matrices.is_some())
            .vulkan_memory_model(offered.matrices.is_some())
            .vulkan_memory_model_device_scope(offered.matrices.is_some());
        let mut sizing = vk::PhysicalDeviceSubgroupSizeControlFeatures::default()
            .subgroup_size_control(true)
            .compute_full_subgroups(true);
        let mut dot = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default()
            .shader_integer_dot_product(true);
        let mut matrices =
            vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
        let mut losses = vk::PhysicalDeviceFaultFeaturesEXT::default().device_fault(true);

        let mut info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .push_next(&mut features11)
            .push_next(&mut features12);
        let mut extensions = Vec::new();
        if offered.subgroup > 1 {
            extensions.push(ext::subgroup_size_control::NAME.as_ptr());
            info = info.push_next(&mut sizing);
        }
        if offered.integer_dot {
            extensions.push(khr::shader_integer_dot_product::NAME.as_ptr());
            info = info.push_next(&mut dot);
        }
        if offered.matrices.is_some() {
            extensions.push(khr::cooperative_matrix::NAME.as_ptr());
            info = info.push_next(&mut matrices);
        }
        let explains_losses = physical.explains_losses();
        if explains_losses {
            extensions.push(ext::device_fault::NAME.as_ptr());
            info = info.push_next(&mut losses);
        }
        let info = info.enabled_extension_names(&extensions);
        let push = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(PUSH_BYTES as u32)];

        // SAFETY: only features that the device reported are asked for, and the queue was asked for.
        unsafe {
            let raw = (physical.instance.raw.create_device(physical.raw, &info, None))
                .map_err(fault("vkCreateDevice"))?;
            let queue = Mutex::new(raw.get_device_queue(physical.queue_family, 0));
            let mut device = Self {
                physical,
                raw,
                queue,
                layout: vk::PipelineLayout::null(),
                explains_losses,
                abandoned: false.into(),
            };
            let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&push);
            device.layout = device
                .raw
                .create_pipeline_layout(&info, None)
                .map_err(fault("vkCreatePipelineLayout"))?;
            Ok(Arc::new(device))
        }
    }

    /// Gives up on work that will not end. Nothing is destroyed from then on: the GPU may still be
    /// using it, and the driver would wait for ever.
    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// Runs an object's destructor, unless the device was abandoned.
    pub(super) fn destroy(&self, destructor: impl FnOnce(&ash::Device)) {
        if !self.abandoned.load(Ordering::Relaxed) {
            destructor(&self.raw);
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every object holds an `Arc` of the device, so none is left.
        self.destroy(|raw| unsafe {
            raw.destroy_pipeline_layout(self.layout, None);
            raw.destroy_device(None);
        });
    }
}
