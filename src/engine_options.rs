//! The node options that choose an engine and its devices.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{bail, ensure};
use clap::{Args, ValueEnum};
use lazaret_llama_server::{CLAIM_HOST_BUFFERS, Dispatch, ENGINE, Place};
use lazaret_loader::{DeviceChoice, GpuLayers, Options, Sharing};
use tracing::warn;

#[derive(Args, Clone)]
pub struct EngineOptions {
    /// Where the model runs: auto, cpu, vulkan[:N] or hrx[:N], or as llama.cpp names it (-dev)
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Where prompts run, if not on --device
    #[arg(long, value_name = "DEVICE")]
    prefill_device: Option<DeviceName>,
    /// How many layers go on the GPU: a number, auto or all (-ngl) [default: all]
    #[arg(long, alias = "gpu-layers", value_name = "N", allow_negative_numbers = true)]
    n_gpu_layers: Option<GpuLayers>,
    /// Runs the other layers on the GPU too, on weights in host memory. -ngl then defaults to 0
    #[arg(long)]
    host_weights: bool,
    /// What runs the model [default: native, or llama-server for an HRX device]
    #[arg(long)]
    engine: Option<Engine>,
    /// The program for that engine [default: $ONEBIT_LLAMA_SERVER, or llama-server on the PATH]
    #[arg(long, value_name = "PATH")]
    llama_server: Option<PathBuf>,
    /// The requests that a llama-server runs at once (-np) [default: 1 on HRX, or else up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(NonZeroU16))]
    parallel: Option<NonZeroU16>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Engine {
    Native,
    LlamaServer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceName {
    Native(DeviceChoice),
    /// One that only llama.cpp has, in its spelling.
    Foreign(String),
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let index = |kind: &str| text.strip_prefix(kind)?.parse::<usize>().ok();
        let kind = text.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_foreign = kind != text
            && kind.starts_with(|c: char| c.is_ascii_uppercase())
            && kind.chars().all(|c| c.is_ascii_alphabetic());
        let hrx = index("hrx:").or((text == "hrx").then_some(0));
        match (text.parse(), index("Vulkan"), hrx) {
            (Ok(choice), ..) => Ok(Self::Native(choice)),
            (_, Some(index), _) => Ok(Self::Native(DeviceChoice::Vulkan(Some(index)))),
            (.., Some(index)) => Ok(Self::Foreign(format!("HRX{index}"))),
            _ if text == "none" => Ok(Self::Native(DeviceChoice::Cpu)),
            _ if is_foreign => Ok(Self::Foreign(text.into())),
            _ => Err(format!(
                "{text:?} is not a device: write auto, cpu, vulkan, vulkan:N, hrx or hrx:N, or one \
                 of llama.cpp's names, such as none, Vulkan0 or HRX0"
            )),
        }
    }
}

impl DeviceName {
    fn place(&self) -> Place {
        match self {
            Self::Native(DeviceChoice::Auto) => Place::Auto,
            Self::Native(DeviceChoice::Cpu) => Place::Cpu,
            Self::Native(DeviceChoice::Vulkan(n)) => {
                Place::Gpu(format!("Vulkan{}", n.unwrap_or(0)))
            }
            Self::Foreign(name) => Place::Gpu(name.clone()),
        }
    }

    fn native(&self) -> anyhow::Result<DeviceChoice> {
        match self {
            Self::Native(choice) => Ok(*choice),
            Self::Foreign(name) => {
                bail!("the native engine has no device {name}: give --engine {ENGINE}")
            }
        }
    }
}

impl EngineOptions {
    pub fn is_native(&self) -> bool {
        let mut devices = [&self.device].into_iter().chain(&self.prefill_device);
        let has_hrx = devices.any(|device| device.place().is_hrx());
        self.engine.map_or(!has_hrx, |engine| engine == Engine::Native)
    }

    /// Adds the devices to `options`.
    pub fn native(&self, options: Options) -> anyhow::Result<Options> {
        let device = self.device.native()?;
        let unasked = if self.host_weights { GpuLayers::Count(0) } else { GpuLayers::All };
        let sharing = Sharing {
            prefill_device: self.prefill_device.as_ref().map(DeviceName::native).transpose()?,
            gpu_layers: self.n_gpu_layers.unwrap_or(unasked),
            host_weights: self.host_weights,
        };
        if self.llama_server.is_some() || self.parallel.is_some() {
            warn!("--llama-server and --parallel do nothing without --engine {ENGINE}");
        }
        Ok(Options { device, sharing, ..options })
    }

    pub fn lane(&self, options: &Options) -> anyhow::Result<lazaret_llama_server::Options> {
        ensure!(
            !self.host_weights,
            "--host-weights is for the native engine: on HRX, set {CLAIM_HOST_BUFFERS}=1"
        );
        let prefill_device = self.prefill_device.as_ref().map(DeviceName::place);
        let device = match (self.device.place(), &prefill_device) {
            (Place::Auto, Some(_)) => Place::Gpu("Vulkan0".into()),
            (device, _) => device,
        };
        ensure!(
            prefill_device.as_ref().is_none_or(|place| ![&Place::Auto, &device].contains(&place)),
            "--prefill-device must name a device other than {}, which decodes",
            device.id()
        );
        let inherited = std::env::var_os("ONEBIT_LLAMA_SERVER").filter(|path| !path.is_empty());
        Ok(lazaret_llama_server::Options {
            program: self.llama_server.clone().unwrap_or(inherited.unwrap_or(ENGINE.into()).into()),
            device,
            prefill_device,
            gpu_layers: match self.n_gpu_layers.unwrap_or_default() {
                GpuLayers::All => None,
                GpuLayers::Auto => Some("auto".into()),
                GpuLayers::Count(count) => Some(count.min(u16::MAX.into()).to_string()),
            },
            parallel: self.parallel.map(|slots| slots.get().into()),
            threads: options.threads,
            kv: options.kv,
            rope_scaling: options.rope_scaling,
            dispatch: Dispatch::from_environment()?,
            claims_host_buffers: std::env::var_os(CLAIM_HOST_BUFFERS).is_some(),
            plain: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_has_our_spelling_and_llama_cpps() {
        for (ours, theirs) in
            [("cpu", "none"), ("vulkan:1", "Vulkan1"), ("hrx", "HRX0"), ("hrx:2", "HRX2")]
        {
            assert_eq!(ours.parse::<DeviceName>().unwrap(), theirs.parse().unwrap());
        }
        assert_eq!("ROCm0".parse(), Ok(DeviceName::Foreign("ROCm0".into())));
        for bad in ["", "cuda", "hrx:", "hrx:-1", "HRX", "vulkan0", "HRX0,Vulkan0", "--host0"] {
            assert!(bad.parse::<DeviceName>().unwrap_err().contains("is not a device"), "{bad}");
        }
    }
}
