//! NVIDIA's driver shows nothing in files. Its library, NVML, is loaded if it is there.

use std::sync::OnceLock;

use lazaret_proto::Sensors;
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};

pub(crate) fn read(pci_address: &str) -> Option<Sensors> {
    static NVML: OnceLock<Option<Nvml>> = OnceLock::new();
    let load =
        || Nvml::init().inspect_err(|error| tracing::debug!("there is no NVML: {error}")).ok();
    let device = NVML.get_or_init(load).as_ref()?.device_by_pci_bus_id(pci_address).ok()?;
    Some(Sensors {
        temperature_celsius: device.temperature(TemperatureSensor::Gpu).ok().map(|it| it as f32),
        core_clock_mhz: device.clock_info(Clock::SM).ok(),
        memory_clock_mhz: device.clock_info(Clock::Memory).ok(),
        power_watts: device.power_usage().ok().map(|milliwatts| milliwatts as f32 / 1e3),
        busy_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
        memory_used_bytes: device.memory_info().ok().map(|memory| memory.used),
    })
}
