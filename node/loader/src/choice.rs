//! The value of `--device`.

use std::str::FromStr;

use lazaret_vulkan::VulkanBackend;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceChoice {
    /// The best GPU that is not software, or else the CPU.
    #[default]
    Auto,
    Cpu,
    /// The Vulkan device with this index, or else the best one, software or not.
    Vulkan(Option<usize>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a device: write auto, cpu, vulkan or vulkan:N")]
pub struct UnknownDevice(String);

impl DeviceChoice {
    /// Only for a Vulkan device that has been chosen by its index. It loads the driver.
    pub fn pci_address(self) -> Option<String> {
        let Self::Vulkan(index) = self else { return None };
        VulkanBackend::pci_address(index?)
    }
}

impl FromStr for DeviceChoice {
    type Err = UnknownDevice;

    fn from_str(text: &str) -> Result<Self, UnknownDevice> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "vulkan" => Ok(Self::Vulkan(None)),
            _ => (text.strip_prefix("vulkan:").and_then(|index| index.parse().ok()))
                .map(|index| Self::Vulkan(Some(index)))
                .ok_or_else(|| UnknownDevice(text.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_vulkan_takes_an_index_and_it_is_a_number() {
        assert_eq!("vulkan:2".parse(), Ok(DeviceChoice::Vulkan(Some(2))));
        for bad in ["", "cuda", "cpu:0", "vulkan:", "vulkan:-1", "vulkan0"] {
            assert_eq!(bad.parse::<DeviceChoice>(), Err(UnknownDevice(bad.into())));
        }
    }
}
