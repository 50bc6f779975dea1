//! `lazaret chat`

mod screen;

use std::io::{IsTerminal, Read, stdin};

use anyhow::{Context, ensure};
use lazaret_server::operator::{ChatSettings, Conversation};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use self::screen::{Answer, Screen, aside};
use crate::process::block_on;
use crate::remote::Address;

const HELP: &str = "Ctrl-C stops an answer, /clear forgets the conversation, and Ctrl-D leaves.";
/// What a coordinator takes in one request.
const MOST_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Asks this once, followed by whatever is piped in. With neither, it opens a conversation
    #[arg(value_name = "PROMPT")]
    words: Vec<String>,
    /// [default: the only one that the fleet serves]
    #[arg(short, long, value_name = "M")]
    model: Option<String>,
    /// Instructions that come before the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The longest answer [default: what the context has room for]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
    /// 0 is greedy [default: the model's]
    #[arg(long, value_name = "T", value_parser = temperature)]
    temperature: Option<f32>,
    /// Gives the same answer each time
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// A client's key; the admin key does too
    #[arg(long, value_name = "KEY", env = "LAZARET_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Prints each answer as JSON, once it is whole
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { words, model, system, max_tokens, temperature, seed, api_key, json, address } = args;
    let settings = ChatSettings { system, max_tokens, temperature, seed };
    let conversation =
        Conversation::open(address.client_with(api_key.as_deref()), model, settings)?;
    if words.is_empty() && stdin().is_terminal() {
        return converse(conversation, json);
    }
    let parts = [words.join(" "), piped()?].into_iter().filter(|part| !part.trim().is_empty());
    let question = parts.collect::<Vec<_>>().join("\n\n");
    ensure!(!question.is_empty(), "there is nothing to ask: give a PROMPT, or pipe one in");
    let answer = ask(&conversation, &question, json)?;
    match answer.finish_reason.as_deref() {
        None => anyhow::bail!("the answer was stopped"),
        Some("length") => aside("The answer was cut at its limit of tokens."),
        Some(_) => {}
    }
    Ok(())
}

/// What was typed is recalled for this conversation only: prompts stay off the disk.
fn converse(mut conversation: Conversation, json: bool) -> anyhow::Result<()> {
    // The prompt goes to the terminal even if the answers are sent to a file.
    let config = Config::builder().auto_add_history(true).behavior(Behavior::PreferTerm).build();
    let mut editor = DefaultEditor::with_config(config)?;
    aside(&format!("Talking to {}. {HELP}", conversation.model));
    loop {
        let line = match editor.readline("> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line.context("cannot read from the terminal")?,
        };
        match line.trim() {
            "" => {}
            "/exit" | "/quit" => return Ok(()),
            "/help" => aside(HELP),
            "/clear" => {
                conversation.forget();
                aside("The conversation is forgotten.");
            }
            question => match ask(&conversation, question, json) {
                Ok(answer) => {
                    aside(&answer.footnote());
                    if !answer.content.is_empty() {
                        conversation.remember(question, &answer.content);
                    }
                }
                Err(error) if error.is::<std::io::Error>() => return Err(error),
                Err(error) => eprintln!("error: {error:#}"),
            },
        }
    }
}

/// Shows the answer as it comes, until it ends or Ctrl-C stops it.
fn ask(conversation: &Conversation, question: &str, json: bool) -> anyhow::Result<Answer> {
    let mut screen = Screen::new(&conversation.model, json);
    let outcome = block_on(async {
        let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
        let mut pieces = conversation.ask(question);
        loop {
            tokio::select! {
                biased;
                _ = &mut interrupt => return Ok(()),
                piece = pieces.recv() => match piece {
                    Some(piece) => screen.show(piece?)?,
                    None => return Ok(()),
                },
            }
        }
    });
    screen.finish(outcome)
}

fn piped() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    if !stdin().is_terminal() {
        stdin().take(MOST_BYTES + 1).read_to_end(&mut bytes).context("cannot read the input")?;
    }
    ensure!(bytes.len() as u64 <= MOST_BYTES, "the input is over {} MiB", MOST_BYTES >> 20);
    let text = String::from_utf8(bytes).ok().context("the input is not UTF-8: convert it first")?;
    Ok(text.trim_start_matches('\u{feff}').trim_end().into())
}

/// JSON would carry NaN as null, which is to say as the default.
fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|it| (0.0..=2.0).contains(it)).ok_or("give a number from 0 to 2")
}
