//! A thin, owning wrapper around the parts of Vulkan that the back end uses.

#![allow(unsafe_code)]

mod bus;
mod commands;
mod device;
mod instance;
mod loss;
mod memory;
mod physical;
mod pipeline;

use ash::vk;
pub(crate) use commands::{CommandPool, Commands, Recorder, Timestamps};
pub(crate) use device::Device;
pub(crate) use instance::Instance;
pub use instance::validation_errors;
use lazaret_backend::Fault;
pub(crate) use memory::{Buffer, Location};
pub(crate) use physical::{Capabilities, Kind, Physical};
pub(crate) use pipeline::{PUSH_BYTES, Pipeline};

/// Turns the failure of the Vulkan call `call` into a typed fault.
fn fault(call: &'static str) -> impl Fn(vk::Result) -> Fault {
    move |result| match result {
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
            Fault::OutOfMemory(format!("{call} returned {result:?}"))
        }
        _ => Fault::DeviceLost(format!("{call} returned {result:?}")),
    }
}
