//! A compiled shader.

use std::sync::Arc;

use ash::vk;
use lazaret_backend::Fault;

use super::Device;

/// All the push constants that Vulkan promises.
pub(crate) const PUSH_BYTES: usize = 128;

pub(crate) struct Pipeline {
    device: Arc<Device>,
    pub(super) raw: vk::Pipeline,
}

impl Pipeline {
    /// Subgroups are pinned to `subgroup` threads, unless that is 1.
    pub(crate) fn new(
        device: &Arc<Device>,
        name: &str,
        spirv: &[u32],
        subgroup: usize,
    ) -> Result<Self, Fault> {
        let refused = |result| Fault::Kernel(format!("the driver refused {name} ({result:?})"));
        let info = vk::ShaderModuleCreateInfo::default().code(spirv);
        // SAFETY: `spirv` is glslang's output.
        let module = unsafe { device.raw.create_shader_module(&info, None) }.map_err(refused)?;
        let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
            .required_subgroup_size(subgroup as u32);
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main");
        if subgroup > 1 {
            stage = stage
                .flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS)
                .push_next(&mut size);
        }
        let info = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(device.layout)];
        // SAFETY: the module and the layout are this device's, and a pipeline outlives its module.
        let made = unsafe {
            let made = device.raw.create_compute_pipelines(vk::PipelineCache::null(), &info, None);
            device.raw.destroy_shader_module(module, None);
            made
        };
        Ok(Self { device: device.clone(), raw: made.map_err(|(_, result)| refused(result))?[0] })
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: the owner has waited for the work that used it.
        self.device.destroy(|raw| unsafe { raw.destroy_pipeline(self.raw, None) });
    }
}
