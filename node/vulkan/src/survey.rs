//! All that Vulkan has here, usable or not, for a report to the operator.

use crate::VulkanBackend;
use crate::api::{Instance, Kind, Physical};

/// Why Vulkan cannot even list devices.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Absence {
    #[error("no Vulkan loader is installed ({0})")]
    Loader(String),
    #[error("no Vulkan driver is installed")]
    Driver,
    #[error("{0}")]
    Broken(String),
}

#[derive(Clone, Debug)]
pub struct Sighting {
    /// The `N` of `vulkan:N`.
    pub index: usize,
    pub name: String,
    pub driver: String,
    pub software: bool,
    /// Why the plain kernels cannot run on it, if they cannot.
    pub lacks: Option<&'static str>,
}

impl VulkanBackend {
    /// Of `vulkan:index`.
    pub fn pci_address(index: usize) -> Option<String> {
        crate::gpu::find(index, false).ok()?.pci_address()
    }
}

pub fn survey() -> Result<Vec<Sighting>, Absence> {
    let instance = Instance::start(false)?;
    let all = Physical::all(instance).map_err(|error| Absence::Broken(error.to_string()))?;
    let sighting = |(index, Physical { name, driver, kind, lacks, .. })| Sighting {
        index,
        name,
        driver,
        software: kind == Kind::Software,
        lacks,
    };
    Ok(all.into_iter().enumerate().map(sighting).collect())
}
