//! Choosing a device.

use std::fmt;
use std::time::Duration;

use lazaret_backend::{Device, LoadError};
use lazaret_vulkan::Gpu;

use crate::DeviceChoice;

/// A GPU's step takes under a second, but a driver may compile a kernel on the way.
pub const GPU_STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// A chunk of a large model's prompt can take minutes on a few busy cores.
pub const CPU_STEP_TIMEOUT: Duration = Duration::from_secs(600);

/// The device that a [`DeviceChoice`] comes to on this machine.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub device: Device,
    /// Its Vulkan index. The CPU has none.
    pub index: Option<usize>,
    software: bool,
    /// Why `auto` came to the CPU, if it did.
    pub cpu_fallback: Option<String>,
}

impl Target {
    /// With the reason.
    pub fn choose(choice: DeviceChoice) -> Result<(Self, String), LoadError> {
        Self::choose_among(choice, Self::gpus)
    }

    /// For a node that has had a real GPU and takes nothing less.
    pub fn require_hardware<'a>(
        targets: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<(), LoadError> {
        if targets.clone().any(Self::is_hardware) {
            return Ok(());
        }
        let why = |target: &Self| match target.index {
            Some(_) => Some(format!("{} is software", target.device.id)),
            None => target.cpu_fallback.clone(),
        };
        Err(LoadError::NoDevice(targets.filter_map(why).collect::<Vec<_>>().join(", and ")))
    }

    pub fn is_hardware(&self) -> bool {
        !self.software
    }

    /// The choice that gives this device and no other.
    pub fn as_choice(&self) -> DeviceChoice {
        self.index.map_or(DeviceChoice::Cpu, |index| DeviceChoice::Vulkan(Some(index)))
    }

    pub fn cpu() -> Self {
        Self { device: lazaret_cpu::device(), index: None, software: true, cpu_fallback: None }
    }

    /// Best first.
    fn gpus() -> Result<Vec<Self>, LoadError> {
        let target = |gpu: Gpu| Self {
            device: gpu.device,
            index: Some(gpu.index),
            software: gpu.software,
            cpu_fallback: None,
        };
        Ok(lazaret_vulkan::devices()?.into_iter().map(target).collect())
    }

    /// `gpus` is not called for the CPU, so that a broken driver cannot get in its way.
    fn choose_among(
        choice: DeviceChoice,
        gpus: impl FnOnce() -> Result<Vec<Self>, LoadError>,
    ) -> Result<(Self, String), LoadError> {
        let asked = "it was asked for".to_owned();
        let fall_back =
            |why: String| (Self { cpu_fallback: Some(why.clone()), ..Self::cpu() }, why);
        match choice {
            DeviceChoice::Cpu => Ok((Self::cpu(), asked)),
            DeviceChoice::Vulkan(index) => {
                let gpus = gpus()?;
                let found = gpus.iter().find(|gpu| index.is_none() || gpu.index == index);
                let found = found.ok_or_else(|| no_such_gpu(index, &gpus))?;
                Ok((found.clone(), asked))
            }
            DeviceChoice::Auto => Ok(match gpus() {
                Err(error) => fall_back(format!("no GPU can be used: {error}")),
                Ok(gpus) if gpus.is_empty() => fall_back("Vulkan lists no usable GPU".into()),
                Ok(gpus) => match gpus.into_iter().find(|gpu| !gpu.software) {
                    Some(gpu) => (gpu, "it is the best GPU here".into()),
                    None => fall_back("Vulkan offers only software, which is slower".into()),
                },
            }),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Device { id, name, .. } = &self.device;
        if self.index.is_some() { write!(f, "{id} ({name})") } else { f.write_str(id) }
    }
}

fn no_such_gpu(index: Option<usize>, gpus: &[Target]) -> LoadError {
    let wanted = index.map_or("vulkan".to_owned(), |index| format!("vulkan:{index}"));
    let others = gpus.iter().map(|gpu| format!(", {gpu}"));
    let others: String = others.collect();
    LoadError::NoDevice(format!("there is no device {wanted}: this machine has cpu{others}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each GPU is an index, and whether it is software.
    fn chosen(choice: &str, gpus: &[(usize, bool)]) -> String {
        let gpu = |&(index, software): &(usize, bool)| {
            let (id, name) = (format!("vulkan:{index}"), "G".into());
            Target {
                device: Device { id, name, ..lazaret_cpu::device() },
                index: Some(index),
                software,
                cpu_fallback: None,
            }
        };
        match Target::choose_among(choice.parse().unwrap(), || Ok(gpus.iter().map(gpu).collect())) {
            Ok((target, _)) => target.device.id,
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn auto_takes_the_best_gpu_but_never_a_software_one() {
        assert_eq!(chosen("auto", &[(2, false), (0, false), (1, true)]), "vulkan:2");
        assert_eq!(chosen("auto", &[(0, true)]), "cpu");
        assert_eq!(chosen("auto", &[]), "cpu");
    }

    #[test]
    fn auto_says_why_it_fell_back_to_the_cpu() {
        let broken = || Err(LoadError::NoDevice("no loader".into()));
        let (target, reason) = Target::choose_among(DeviceChoice::Auto, broken).unwrap();
        assert_eq!(
            (target.as_choice(), &reason[..]),
            (DeviceChoice::Cpu, "no GPU can be used: no loader")
        );
    }

    #[test]
    fn a_gpu_asked_for_by_name_is_taken_or_refused_and_never_replaced() {
        assert_eq!(chosen("vulkan", &[(0, true)]), "vulkan:0");
        assert_eq!(chosen("vulkan:1", &[(0, false), (1, true)]), "vulkan:1");
        let refusal = "there is no device vulkan:3: this machine has cpu, vulkan:0 (G)";
        assert_eq!(chosen("vulkan:3", &[(0, false)]), refusal);
    }
}
