//! lazaret-fleet
