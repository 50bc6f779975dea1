//! The GPU's kernels, in GLSL, and their compilation to SPIR-V.
//!
//! Shaders are compiled when a model is loaded, with its shapes and types as constants, so every
//! loop has known bounds and one source serves every type. This crate knows no Vulkan, and depends
//! on the weight formats alone.

mod library;
mod parameters;
mod shader;

pub use library::{Library, ShaderError};
pub use parameters::{Parameter, ParameterKind};
pub use shader::{Constant, Shader};
