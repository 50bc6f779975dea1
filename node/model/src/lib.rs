//! lazaret-model
