//! `lazaret engine`, the hidden command that a node runs as its child.

pub fn run() -> anyhow::Result<()> {
    Ok(lazaret_worker::run_engine()?)
}
