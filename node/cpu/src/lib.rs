//! lazaret-cpu
