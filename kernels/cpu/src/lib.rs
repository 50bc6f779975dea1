//! lazaret-cpu-kernels
