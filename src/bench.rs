//! `lazaret bench`

use std::io::{Write, stdout};
use std::num::NonZeroUsize;

use lazaret_backend::Sampling;
use lazaret_check::{Bench, TABLE_HEADING};
use lazaret_engine::{Engine, Settings};
use lazaret_loader::{Layout, fetch};

use crate::node_options::NodeOptions;

#[derive(clap::Args)]
pub struct Args {
    /// A .gguf file, a folder of safetensors or a hub name (owner/repo[:QUANT])
    model: String,
    /// Tokens in the timed prompt (pp); 0 skips that test
    #[arg(short = 'p', long, value_name = "N", default_value_t = 512)]
    n_prompt: usize,
    /// Tokens to generate (tg); 0 skips that test
    #[arg(short = 'n', long, value_name = "N", default_value_t = 128)]
    n_gen: usize,
    /// Tokens already in each stream's context when the clock starts
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', default_value = "0")]
    depth: Vec<usize>,
    /// Requests at once; speeds are their total
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1")]
    streams: Vec<NonZeroUsize>,
    /// Timed runs of each test, after one to warm up
    #[arg(short, long, value_name = "N", default_value = "5")]
    repetitions: NonZeroUsize,
    /// Samples at this temperature; 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temperature: f32,
    /// With --temperature: keeps the likeliest tokens up to this share
    #[arg(long, value_name = "P", default_value_t = 1.0, requires = "temperature")]
    top_p: f32,
    /// With --temperature: keeps this many tokens; 0 keeps all
    #[arg(long, value_name = "K", default_value_t = 0, requires = "temperature")]
    top_k: u32,
    /// Runs each test once more, and shows where its time goes by kernel
    #[arg(long)]
    profile: bool,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: NodeOptions,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { temperature, top_p, top_k, .. } = args;
    let bench = Bench {
        prompt_tokens: args.n_prompt,
        generated_tokens: args.n_gen,
        depths: args.depth,
        streams: args.streams.into_iter().map(Into::into).collect(),
        repeats: args.repetitions.into(),
        sampling: Sampling { temperature, top_p, top_k, ..Sampling::GREEDY },
        profile: args.profile,
    };
    let mut options = args.options.load()?;
    options.kv = bench.size(options.kv)?;
    let graph = options.read(&fetch(&args.model)?)?.graph;
    let layout = Layout::choose(&graph, &options, false)?;
    let step_timeout = args.options.step_timeout().unwrap_or(layout.step_timeout());
    let settings = Settings { step_timeout, ..Settings::default() };
    let mut engine = Engine::new(layout.open(&options)?, graph.vocab, settings);

    let measurements = bench.run(&mut engine, graph.vocab)?;
    if args.json {
        let all = measurements.collect::<Result<Vec<_>, _>>()?;
        return Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(&all)?)?);
    }
    writeln!(stdout(), "{TABLE_HEADING}")?;
    for measurement in measurements {
        writeln!(stdout(), "{}", measurement?)?;
    }
    Ok(())
}
