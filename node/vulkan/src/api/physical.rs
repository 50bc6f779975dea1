//! What a GPU is and what it offers, before it is opened.

use std::cmp::Reverse;
use std::ffi::{CStr, CString};

use ash::vk;
use ash::{ext, khr};
use lazaret_backend::LoadError;

use super::Instance;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Discrete,
    /// Shares the host's memory.
    Integrated,
    Software,
}

/// What kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Capabilities {
    /// The size that every pipeline's subgroups are pinned to, or 1 where kernels may assume none.
    pub subgroup: usize,
    pub integer_dot: bool,
    /// M, N and K of the f16 cooperative matrices.
    pub matrices: Option<[usize; 3]>,
    /// The same of the int8 ones.
    pub integer_matrices: Option<[usize; 3]>,
    pub shared_bytes: usize,
    pub max_threads: usize,
}

#[derive(Clone)]
pub(crate) struct Physical {
    pub(super) instance: &'static Instance,
    pub(super) raw: vk::PhysicalDevice,
    extensions: Vec<CString>,
    pub name: String,
    pub kind: Kind,
    pub vendor: u32,
    pub model: u32,
    pub driver: String,
    pub capabilities: Capabilities,
    pub max_allocation: u64,
    pub(super) nanoseconds_per_tick: f32,
    pub(super) queue_family: u32,
    /// Why the plain kernels cannot run on it, if they cannot.
    pub lacks: Option<&'static str>,
}

impl Physical {
    /// Every device, in the loader's order.
    pub(crate) fn all(instance: &'static Instance) -> Result<Vec<Self>, LoadError> {
        // SAFETY: the instance is alive.
        let all = unsafe { instance.raw.enumerate_physical_devices() }.map_err(|result| {
            LoadError::NoDevice(format!("Vulkan lists no devices ({result:?})"))
        })?;
        Ok(all.into_iter().map(|raw| Self::describe(instance, raw)).collect())
    }

    fn describe(instance: &'static Instance, raw: vk::PhysicalDevice) -> Self {
        // SAFETY: `raw` came from this instance.
        let (properties, extensions, families) = unsafe {
            (
                instance.raw.get_physical_device_properties(raw),
                instance.raw.enumerate_device_extension_properties(raw).unwrap_or_default(),
                instance.raw.get_physical_device_queue_family_properties(raw),
            )
        };
        // A queue without graphics does not wait behind the desktop.
        let family = (0..families.len())
            .filter(|&i| families[i].queue_flags.contains(vk::QueueFlags::COMPUTE))
            .min_by_key(|&i| families[i].queue_flags.contains(vk::QueueFlags::GRAPHICS));
        let limits = properties.limits;
        let mut this = Self {
            instance,
            raw,
            extensions: (extensions.iter())
                .filter_map(|extension| Some(extension.extension_name_as_c_str().ok()?.to_owned()))
                .collect(),
            name: text(properties.device_name_as_c_str()),
            kind: match properties.device_type {
                vk::PhysicalDeviceType::CPU => Kind::Software,
                vk::PhysicalDeviceType::INTEGRATED_GPU => Kind::Integrated,
                _ => Kind::Discrete,
            },
            vendor: properties.vendor_id,
            model: properties.device_id,
            driver: format!("{:#x}", properties.driver_version),
            capabilities: Capabilities {
                subgroup: 1,
                integer_dot: false,
                matrices: None,
                integer_matrices: None,
                shared_bytes: limits.max_compute_shared_memory_size as usize,
                max_threads: (limits.max_compute_work_group_invocations)
                    .min(limits.max_compute_work_group_size[0])
                    as usize,
            },
            max_allocation: 0,
            nanoseconds_per_tick: limits.timestamp_period,
            queue_family: family.unwrap_or(0) as u32,
            lacks: None,
        };
        this.lacks = match family {
            None => Some("a compute queue"),
            _ if properties.api_version < vk::API_VERSION_1_2 => Some("Vulkan 1.2"),
            _ => this.read_features(),
        };
        this
    }

    /// Fills in what only Vulkan 1.2 can be asked, and names a needed feature that is missing.
    fn read_features(&mut self) -> Option<&'static str> {
        let mut features11 = vk::PhysicalDeviceVulkan11Features::default();
        let mut features12 = vk::PhysicalDeviceVulkan12Features::default();
        let mut sizing = vk::PhysicalDeviceSubgroupSizeControlFeatures::default();
        let mut dot = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default();
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        let mut properties11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut properties12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut sizes = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
        let mut features = vk::PhysicalDeviceFeatures2::default()
            .push_next(&mut features11)
            .push_next(&mut features12);
        let mut properties = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut properties11)
            .push_next(&mut properties12);
        if self.has(ext::subgroup_size_control::NAME) {
            features = features.push_next(&mut sizing);
            properties = properties.push_next(&mut sizes);
        }
        if self.has(khr::shader_integer_dot_product::NAME) {
            features = features.push_next(&mut dot);
        }
        if self.has(khr::cooperative_matrix::NAME) {
            features = features.push_next(&mut matrices);
        }
        // SAFETY: the chains hold only structures that this device knows.
        unsafe {
            self.instance.raw.get_physical_device_features2(self.raw, &mut features);
            self.instance.raw.get_physical_device_properties2(self.raw, &mut properties);
        }

        let (name, info) =
            (properties12.driver_name_as_c_str(), properties12.driver_info_as_c_str());
        self.driver = format!("{} {}", text(name), text(info));
        self.max_allocation = properties11.max_memory_allocation_size;
        let operations = vk::SubgroupFeatureFlags::BASIC
            | vk::SubgroupFeatureFlags::ARITHMETIC
            | vk::SubgroupFeatureFlags::SHUFFLE
            | vk::SubgroupFeatureFlags::VOTE;
        let can_pin = sizing.subgroup_size_control & sizing.compute_full_subgroups == vk::TRUE
            && sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && properties11.subgroup_supported_operations.contains(operations);
        let offered =
            |size: &u32| (sizes.min_subgroup_size..=sizes.max_subgroup_size).contains(size);
        if let Some(size) = [32, 16, 8].into_iter().find(offered).filter(|_| can_pin) {
            let most = sizes.max_compute_workgroup_subgroups.saturating_mul(size) as usize;
            self.capabilities.subgroup = size as usize;
            self.capabilities.max_threads = self.capabilities.max_threads.min(most);
            let usable = matrices.cooperative_matrix & features12.shader_float16;
            let model =
                features12.vulkan_memory_model & features12.vulkan_memory_model_device_scope;
            if usable & model == vk::TRUE {
                self.choose_matrices(size, features12.shader_int8 == vk::TRUE);
            }
        }
        self.capabilities.integer_dot = dot.shader_integer_dot_product == vk::TRUE;

        let needed = [
            (features12.buffer_device_address, "buffer device addresses"),
            (features12.storage_buffer8_bit_access, "8-bit storage"),
            (features11.storage_buffer16_bit_access, "16-bit storage"),
            ((self.capabilities.max_threads >= 256).into(), "workgroups of 256 threads"),
        ];
        needed.into_iter().find(|&(present, _)| present == vk::FALSE).map(|(_, name)| name)
    }

    /// Takes the largest f16 shape that the kernels can use, and the int8 one of the fewest columns.
    fn choose_matrices(&mut self, subgroup: u32, has_int8: bool) {
        use vk::ComponentTypeKHR as Type;
        let extension =
            khr::cooperative_matrix::Instance::new(&self.instance.entry, &self.instance.raw);
        // SAFETY: the device has the extension.
        let all = unsafe { extension.get_physical_device_cooperative_matrix_properties(self.raw) }
            .unwrap_or_default();
        let shapes = |factor: Type, sum: Type| {
            (all.iter())
                .filter(move |s| [s.a_type, s.b_type] == [factor; 2])
                .filter(move |s| [s.c_type, s.result_type] == [sum; 2])
                .filter(|s| s.scope == vk::ScopeKHR::SUBGROUP && s.m_size <= subgroup)
                .filter(|s| s.saturating_accumulation == vk::FALSE)
                .map(|s| [s.m_size, s.n_size, s.k_size].map(|size| size as usize))
                .filter(|[m, n, _]| [8, 16].contains(m) && [8, 16].contains(n))
        };
        let halves = || shapes(Type::FLOAT16, Type::FLOAT32).filter(|[.., k]| [8, 16].contains(k));
        // Attention turns its sums into f16 where they lie, so those must have the same shape.
        let matrices = halves()
            .filter(|sums| shapes(Type::FLOAT16, Type::FLOAT16).any(|own| own[..2] == sums[..2]))
            .max_by_key(|shape| shape.iter().product::<usize>());
        // Integer sums are scaled as floats, so there must be a float matrix of their shape.
        let integers = shapes(Type::SINT8, Type::SINT32)
            .filter(|[.., k]| has_int8 && matrices.is_some() && [8, 16, 32].contains(k))
            .filter(|shape| halves().any(|floats| floats[..2] == shape[..2]))
            .max_by_key(|&[m, n, k]| (Reverse(n), k, m));
        self.capabilities.matrices = matrices;
        self.capabilities.integer_matrices = integers;
    }

    pub(super) fn has(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|name| name.as_c_str() == extension)
    }

    /// The memory types, and the bytes that this process may still take from each heap.
    pub(super) fn memory(&self) -> (vk::PhysicalDeviceMemoryProperties, Vec<u64>) {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default();
        let has_budget = self.has(ext::memory_budget::NAME);
        if has_budget {
            properties = properties.push_next(&mut budget);
        }
        // SAFETY: the chain holds only structures that this device knows.
        unsafe {
            self.instance.raw.get_physical_device_memory_properties2(self.raw, &mut properties)
        };
        let memory = properties.memory_properties;
        let free =
            memory.memory_heaps_as_slice().iter().enumerate().map(|(i, heap)| match has_budget {
                true => budget.heap_budget[i].saturating_sub(budget.heap_usage[i]),
                false => heap.size,
            });
        (memory, free.collect())
    }

    /// The bytes free for weights and cache. An integrated GPU may use any heap for them.
    pub(crate) fn free_bytes(&self) -> u64 {
        let (memory, free) = self.memory();
        self.usable(memory.memory_heaps_as_slice().iter().zip(free))
    }

    /// The same, were nothing using any.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.usable(self.memory().0.memory_heaps_as_slice().iter().map(|heap| (heap, heap.size)))
    }

    fn usable<'a>(&self, heaps: impl Iterator<Item = (&'a vk::MemoryHeap, u64)>) -> u64 {
        match self.kind {
            Kind::Discrete => heaps
                .filter(|(heap, _)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
                .map(|(_, bytes)| bytes)
                .max()
                .unwrap_or(0),
            Kind::Integrated | Kind::Software => heaps.map(|(_, bytes)| bytes).sum(),
        }
    }
}

fn text<E>(text: Result<&CStr, E>) -> String {
    text.map(|text| text.to_string_lossy().into_owned()).unwrap_or_default()
}
