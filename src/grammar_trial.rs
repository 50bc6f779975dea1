//! `lazaret grammar-trial`, the hidden command in which an engine tries a new grammar.

pub fn run() -> anyhow::Result<()> {
    Ok(lazaret_grammar::run_trial()?)
}
