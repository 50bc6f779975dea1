//! What the system says of a GPU: its temperature, clocks, power and memory. It opens no Vulkan
//! device, and may depend only on `proto`.

mod nvidia;
mod sysfs;

use std::path::Path;

use lazaret_proto::Sensors;

const SYSFS: &str = "/sys";

/// `None` if nothing is offered. It may block for as long as a faulty GPU makes it.
pub fn read(pci_address: &str) -> Option<Sensors> {
    let offered = |sensors: &Sensors| *sensors != Sensors::default();
    let in_files = Some(sysfs::read(Path::new(SYSFS), pci_address)).filter(offered);
    in_files.or_else(|| nvidia::read(pci_address).filter(offered))
}

/// The PCI address of the machine's GPU, if it has exactly one.
pub fn only_gpu() -> Option<String> {
    <[String; 1]>::try_from(sysfs::gpus(Path::new(SYSFS))).ok().map(|[address]| address)
}
