//! lazaret-proto
