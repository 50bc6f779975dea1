//! lazaret-api
