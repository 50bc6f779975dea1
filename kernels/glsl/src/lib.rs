//! lazaret-shaders
