//! lazaret-engine
