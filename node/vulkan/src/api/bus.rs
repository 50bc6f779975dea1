//! Where a device sits in the machine, which is how the system's own files name it.

use ash::{ext, vk};

use super::Physical;

impl Physical {
    /// As Linux writes it: `0000:03:00.0`.
    pub(crate) fn pci_address(&self) -> Option<String> {
        if self.lacks.is_some() || !self.has(ext::pci_bus_info::NAME) {
            return None;
        }
        let mut at = vk::PhysicalDevicePCIBusInfoPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut at);
        // SAFETY: the device has Vulkan 1.2 and the extension.
        unsafe { self.instance.raw.get_physical_device_properties2(self.raw, &mut properties) };
        Some(format!(
            "{:04x}:{:02x}:{:02x}.{:x}",
            at.pci_domain, at.pci_bus, at.pci_device, at.pci_function
        ))
    }
}
