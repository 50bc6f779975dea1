//! lazaret-hub
