//! lazaret-vulkan
