//! The GPUs of this machine, and what the kernels will be built for on each.

use std::path::PathBuf;

use lazaret_backend::{BackendKind, Device, Feature, LoadError};
use lazaret_shaders::Library;

use crate::api::{Capabilities, Instance, Kind, Physical};
use crate::tuning::Tuning;

#[derive(Clone, Debug)]
pub struct Gpu {
    /// The `N` of `vulkan:N`: its place in the loader's list.
    pub index: usize,
    pub device: Device,
    /// Whether it is a driver that runs on the CPU, such as lavapipe.
    pub software: bool,
}

/// A kernel author's changes. They are part of the plan hash.
#[derive(Clone, Debug)]
pub struct Overrides {
    /// A JSON object of constants to replace. By default `LAZARET_VULKAN_TUNING`.
    pub tuning: Option<String>,
    /// A folder of shaders to use for the built-in ones. By default `LAZARET_VULKAN_SHADERS`.
    pub shaders: Option<PathBuf>,
}

impl Default for Overrides {
    fn default() -> Self {
        Self {
            tuning: std::env::var("LAZARET_VULKAN_TUNING").ok(),
            shaders: std::env::var_os("LAZARET_VULKAN_SHADERS").map(PathBuf::from),
        }
    }
}

/// The GPUs that can run the plain kernels, best first.
pub fn devices() -> Result<Vec<Gpu>, LoadError> {
    let mut all: Vec<_> = Physical::all(Instance::get(false)?)?.into_iter().enumerate().collect();
    all.retain(|(index, physical)| {
        let lacks =
            physical.lacks.inspect(|what| tracing::warn!("{}", unusable(*index, physical, what)));
        lacks.is_none()
    });
    all.sort_by_key(|(_, physical)| physical.kind);
    let describe = |(index, physical): (usize, Physical)| {
        let device = Target::new(index, &physical, &Overrides::default())?.device;
        Ok(Gpu { index, device, software: physical.kind == Kind::Software })
    };
    all.into_iter().map(describe).collect()
}

/// The device `vulkan:index`.
pub(crate) fn find(index: usize, validate: bool) -> Result<Physical, LoadError> {
    let all = Physical::all(Instance::get(validate)?)?;
    let Some(physical) = all.get(index) else {
        let names =
            all.iter().enumerate().map(|(i, physical)| format!("vulkan:{i} ({})", physical.name));
        let names = names.collect::<Vec<_>>().join(", ");
        return Err(LoadError::NoDevice(format!(
            "there is no vulkan:{index}: Vulkan lists [{names}]"
        )));
    };
    match physical.lacks {
        Some(what) => Err(LoadError::NoDevice(unusable(index, physical, what))),
        None => Ok(physical.clone()),
    }
}

fn unusable(index: usize, physical: &Physical, lacks: &str) -> String {
    format!(
        "vulkan:{index} ({}) cannot be used: it lacks {lacks}; a newer driver may help",
        physical.name
    )
}

/// All that decides which shaders a plan becomes.
pub(crate) struct Target {
    pub device: Device,
    /// Those that the device has and the tuning allows.
    pub capabilities: Capabilities,
    pub tuning: Tuning,
    pub library: Library,
    pub software: bool,
}

impl Target {
    pub(crate) fn new(
        index: usize,
        physical: &Physical,
        overrides: &Overrides,
    ) -> Result<Self, LoadError> {
        let changes = overrides.tuning.as_deref().unwrap_or("{}");
        let tuning = (Tuning::of(physical).changed(changes)).map_err(|flaw| {
            LoadError::Unsupported(format!("LAZARET_VULKAN_TUNING is wrong: {flaw}"))
        })?;
        let library = Library::new(overrides.shaders.as_deref()).map_err(|error| {
            LoadError::Unsupported(format!("LAZARET_VULKAN_SHADERS is wrong: {error}"))
        })?;
        let offered = physical.capabilities;
        let matrices = tuning.subgroups && tuning.matrices;
        let capabilities = Capabilities {
            subgroup: if tuning.subgroups { offered.subgroup } else { 1 },
            integer_dot: offered.integer_dot && tuning.integer_dot,
            matrices: offered.matrices.filter(|_| matrices),
            integer_matrices: offered.integer_matrices.filter(|_| matrices),
            ..offered
        };
        let mut sources = blake3::Hasher::new();
        for source in library.sources() {
            sources.update(source.as_bytes());
        }
        let device = Device {
            backend: BackendKind::Vulkan,
            id: format!("vulkan:{index}"),
            name: physical.name.clone(),
            class: format!(
                "vulkan {:04x}:{:04x} {}",
                physical.vendor, physical.model, physical.driver
            ),
            features: capabilities.matrices.map(|_| Feature::Matrices).into_iter().collect(),
            constants: format!("{capabilities:?} {tuning:?} {}", sources.finalize()),
        };
        Ok(Self {
            device,
            capabilities,
            tuning,
            library,
            software: physical.kind == Kind::Software,
        })
    }
}
