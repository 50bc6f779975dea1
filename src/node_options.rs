//! The options that `serve`, `node`, `plan`, `check` and `bench` share.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;
use lazaret_backend::{Flags, KvRequest};
use lazaret_llama_server::{Dispatch, Place};
use lazaret_loader::{DeviceChoice, Options, default_name};
use lazaret_model::RopeOverride;
use lazaret_server::operator::Label;
use lazaret_worker::{Config, ServedModel};

use crate::engine_options::EngineOptions;

#[derive(Args, Clone)]
#[command(next_help_heading = "Node options")]
pub struct NodeOptions {
    #[command(flatten)]
    pub engine: EngineOptions,
    /// Turns a kernel on or off; may be repeated
    #[arg(long, value_name = "NAME=on|off")]
    kernel: Vec<String>,
    /// Something for the fleet's rules to select the node by; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// The name that clients use for the model; with several models, one for each, in order
    #[arg(long, value_name = "NAME")]
    alias: Vec<String>,
    /// Threads for a model on the CPU [default: one for each core]
    #[arg(short, long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The most tokens in one request, prompt and answer together [default: the model's own, or as
    /// many as fit]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<NonZeroUsize>,
    /// The tokens that the KV cache holds for all requests together [default: by the memory free]
    #[arg(long, value_name = "N")]
    kv_tokens: Option<NonZeroUsize>,
    /// The most of the device's memory that all its models may take, such as 20GB or 16GiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<u64>,
    /// Replaces the model's RoPE scaling: none, linear:FACTOR or yarn:FACTOR[:ORIGINAL_CONTEXT]
    #[arg(long, value_name = "SCALING")]
    rope_scaling: Option<RopeOverride>,
    /// A Jinja chat template to use in place of the model's own
    #[arg(long, value_name = "FILE", value_parser = template)]
    chat_template: Option<String>,
    /// A step that takes longer is a hang [default: 30 on a GPU, 600 on the CPU]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    step_timeout: Option<u64>,
    /// Where names, incidents and remedies are kept [default: ~/.local/state/lazaret]
    #[arg(long, value_name = "DIR", env = "LAZARET_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// Lets `lazaret drill` make the node misbehave on purpose
    #[arg(long)]
    allow_drills: bool,
    /// The rest between rounds of canaries [default: 100 times a round's length, and 30 at least]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    canary_interval: Option<Duration>,
    /// The length of a first probation and a first back-off; each further fault doubles both
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "60")]
    probation: Duration,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number from 0.001 to 10000000")
}

/// A bare number is refused: it would be bytes, which is seldom what was meant.
fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    let bytes = size.map(|size| size.as_u64()).filter(|&bytes| bytes > 0);
    bytes.ok_or("write a number and a unit, such as 20GB or 16GiB")
}

/// Read once, so that an engine that restarts has the same template and the same content hash.
fn template(path: &str) -> io::Result<String> {
    const LONGEST: u64 = 1 << 20;
    let mut text = String::new();
    if File::open(path)?.take(LONGEST + 1).read_to_string(&mut text)? as u64 > LONGEST {
        return Err(io::Error::other("it is over 1 MiB, too long for a template"));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl NodeOptions {
    /// None only for a user with no home.
    pub fn data_dir(&self) -> Option<PathBuf> {
        let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let state = state.filter(|path| path.is_absolute());
        let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        self.data_dir.clone().or(state.map(|state| state.join("lazaret")))
    }

    /// For a command that runs the native engine in its own process.
    pub fn load(&self) -> anyhow::Result<Options> {
        ensure!(
            self.engine.is_native(),
            "this command runs the native engine only: llama.cpp has llama-bench for its own"
        );
        Ok(self.either_engine()?.0)
    }

    fn either_engine(&self) -> anyhow::Result<(Options, Option<lazaret_llama_server::Options>)> {
        let mut options = self.common();
        let lane = (!self.engine.is_native()).then(|| self.engine.lane(&options)).transpose()?;
        for setting in &self.kernel {
            match lane.as_ref().is_some_and(|lane| lane.device.is_hrx()) {
                true => Dispatch::apply(&mut options.flags, setting)?,
                false => options.flags.apply(setting)?,
            }
        }
        match &lane {
            None => options = self.engine.native(options)?,
            // A node that is told to use the CPU waits for no GPU.
            Some(lane) if lane.device == Place::Cpu => options.device = DeviceChoice::Cpu,
            Some(_) => {}
        }
        Ok((options, lane))
    }

    fn common(&self) -> Options {
        let (context, tokens) = (self.ctx_size.map(Into::into), self.kv_tokens.map(Into::into));
        Options {
            threads: self.threads.map(Into::into),
            kv: KvRequest { context, tokens },
            memory_limit: self.memory_limit,
            rope_scaling: self.rope_scaling,
            chat_template: self.chat_template.clone(),
            ..Options::default()
        }
    }

    /// Takes out each `--kernel` that is only a name, which must be that of a tuned kernel.
    pub fn take_kernel_names(&mut self) -> anyhow::Result<Vec<String>> {
        let names: Vec<_> = self.kernel.extract_if(.., |given| !given.contains('=')).collect();
        names.iter().try_for_each(|name| Flags::default().set(name, false))?;
        Ok(names)
    }

    pub fn step_timeout(&self) -> Option<Duration> {
        self.step_timeout.map(Duration::from_secs)
    }

    pub fn config(
        &self,
        name: impl Into<Option<String>>,
        models: Vec<String>,
        join: Vec<String>,
    ) -> anyhow::Result<Config> {
        let (aliases, count) = (self.alias.len(), models.len());
        ensure!(
            aliases == 0 || aliases == count,
            "give one --alias for each model, or none: there are {aliases} for {count}"
        );
        ensure!(self.alias.iter().all(|alias| !alias.is_empty()), "an --alias is empty");
        let served = models.into_iter().enumerate().map(|(index, model)| {
            let name = self.alias.get(index).cloned().unwrap_or_else(|| default_name(&model));
            ServedModel { name, model }
        });
        let (options, llama_server) = self.either_engine()?;
        Ok(Config {
            name: name.into(),
            labels: Label::collect(&self.label)?,
            models: served.collect(),
            join,
            options,
            llama_server,
            step_timeout: self.step_timeout(),
            data_dir: self.data_dir(),
            allow_drills: self.allow_drills,
            canary_interval: self.canary_interval,
            probation: self.probation,
            ..Config::default()
        })
    }
}
