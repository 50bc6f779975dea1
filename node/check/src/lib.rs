//! lazaret-check
