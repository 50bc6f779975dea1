//! The options that share a model between devices.

use serde::{Deserialize, Serialize};

use crate::{DeviceChoice, GpuLayers, Options};

/// By default, all of a model is on [`Options::device`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    pub prefill_device: Option<DeviceChoice>,
    /// It holds for each GPU.
    pub gpu_layers: GpuLayers,
    /// The other layers run on the GPU too, on weights in the host's memory.
    pub host_weights: bool,
}

impl Sharing {
    /// Whether it leaves a GPU nothing to do.
    pub(crate) fn is_cpu_route(&self) -> bool {
        self.gpu_layers == GpuLayers::Count(0) && !self.host_weights
    }
}

impl Options {
    /// If not, no driver is even loaded.
    pub fn may_use_gpu(&self) -> bool {
        let mut choices = [self.device].into_iter().chain(self.sharing.prefill_device);
        !self.sharing.is_cpu_route() && choices.any(|choice| choice != DeviceChoice::Cpu)
    }
}
