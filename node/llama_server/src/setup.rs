//! From the options to the servers' command lines, and the plan that those come to.

use std::env::vars_os;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use lazaret_backend::{Device, Flags, PlanHash};
use lazaret_model::{Description, RopeOverride};
use tokio::process::Command;
use tokio::time::timeout;
use tracing::warn;

use crate::dispatch::ONE_SEQUENCE_ATTENTION;
use crate::{CLAIM_HOST_BUFFERS, Cause, DISABLE_DISPATCH, ENGINE, Failure, Options, Place};

/// They would move the server's socket, put it behind a key, or have it log prompts.
const WITHHELD_VARIABLES: [&str; 3] = ["LLAMA_ARG_", "LLAMA_API_KEY", "LLAMA_LOG_"];

const DEFAULT_CACHE_TOKENS: usize = 32_768;
const DEFAULT_SLOTS: usize = 4;

/// The server reports a prompt's progress after each batch, which is how a hang is told from it.
const PROMPT_BATCH: &str = "512";

const QUESTION_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Setup {
    pub(crate) options: Options,
    pub device: Device,
    /// The program's own account of its version.
    pub build: String,
    /// False if no GPU does any of the work.
    pub hardware: bool,
    /// Why `auto` came to the CPU, if it did.
    pub cpu_fallback: Option<String>,
    pub(crate) context: usize,
    pub(crate) slots: usize,
    model: PathBuf,
    content: [u8; 32],
}

impl Setup {
    /// Asks the program for its version and its devices, and loads nothing.
    pub async fn new(options: Options, model: &Description) -> Result<Self, Failure> {
        let version = ask(&options, "--version").await?;
        let version = version.lines().find_map(|line| line.strip_prefix("version: "));
        let listing = match (&options.device, &options.prefill_device) {
            (Place::Cpu, None) => String::new(),
            _ => ask(&options, "--list-devices").await?,
        };
        let setup = Self::settle(options, version.unwrap_or("unknown"), &listing);
        let Options { kv, parallel, .. } = setup.options;
        let cache = kv.tokens.unwrap_or(DEFAULT_CACHE_TOKENS);
        let slots = parallel.unwrap_or(match kv.context {
            _ if setup.halves().any(Place::is_hrx) => 1,
            context => (cache / context.unwrap_or(1)).clamp(1, DEFAULT_SLOTS),
        });
        let context = kv.context.unwrap_or(model.trained_context.min(cache / slots)).max(1);
        let (content, model) = (model.content_hash(), model.first_file().to_owned());
        let setup = Self { context, slots, model, content, ..setup };
        let (dispatch, none) = (&setup.options.dispatch, Flags::default());
        if setup.shares_cache()
            && dispatch.pinned.is_some()
            && dispatch.disabled_by(&none, ONE_SEQUENCE_ATTENTION).is_none()
        {
            warn!(
                "with --parallel on HRX, answers may draw on each other's prompts: add \
                 {ONE_SEQUENCE_ATTENTION} to {DISABLE_DISPATCH}"
            );
        }
        Ok(setup)
    }

    fn settle(mut options: Options, version: &str, listing: &str) -> Self {
        let (gpus, mut cpu_fallback) = (gpus(listing), None);
        if options.device == Place::Auto {
            // HRX is taken only by name, since its kernels' flags are settled before it is listed.
            let mut places = gpus.iter().map(|&(name, _)| Place::Gpu(name.into()));
            options.device = places.find(|place| !place.is_hrx()).unwrap_or_else(|| {
                cpu_fallback = Some(match gpus.is_empty() {
                    true => format!("this {ENGINE} lists no GPU"),
                    false => "HRX is used only with --device hrx".into(),
                });
                Place::Cpu
            });
        }
        let has_no_layers =
            options.device == Place::Cpu || options.gpu_layers.as_deref() == Some("0");
        let describe = |place: &Place| match place {
            Place::Gpu(name) => {
                gpus.iter().find(|gpu| gpu.0 == name).map_or(&name[..], |g| g.1).into()
            }
            _ => format!("{} CPU", std::env::consts::ARCH),
        };
        let (id, mut name): (_, String) = match (has_no_layers, options.claims_host_buffers) {
            (true, true) => ("hybrid".into(), "the CPU, with HRX on host memory".into()),
            (true, false) => ("cpu".into(), describe(&Place::Cpu)),
            (false, _) => (options.device.id(), describe(&options.device)),
        };
        let mut constants = vec![format!("decode={id}")];
        if let Some(prefill) = &options.prefill_device {
            name += &format!(", with prompts on {}", describe(prefill));
            constants.push(format!("prefill={}", prefill.id()));
        }
        constants.extend(options.gpu_layers.iter().map(|layers| format!("ngl={layers}")));
        constants.extend(options.rope_scaling.iter().map(|rope| format!("rope={rope}")));
        let mut own: Vec<_> = vars_os()
            .map(|(name, value)| format!("{}={}", name.display(), value.display()))
            .filter(|setting| setting.starts_with("GGML_"))
            .collect();
        own.sort();
        constants.append(&mut own);
        let hardware = id != "cpu" || options.prefill_device.is_some();
        let device = Device {
            backend: options.backend(),
            class: format!("{ENGINE} {version}, {name}"),
            features: Vec::new(),
            constants: constants.join(" "),
            id,
            name,
        };
        let (model, content) = Default::default();
        Self {
            build: version.into(),
            options,
            device,
            hardware,
            cpu_fallback,
            context: 0,
            slots: 0,
            model,
            content,
        }
    }

    /// The decoding half, then the one for prompts if there is one.
    pub fn halves(&self) -> impl Iterator<Item = &Place> {
        [&self.options.device].into_iter().chain(&self.options.prefill_device)
    }

    /// False if the CPU may have layers, where a sound step can take minutes.
    pub fn is_all_on_gpus(&self) -> bool {
        self.options.gpu_layers.is_none() && self.halves().all(|place| *place != Place::Cpu)
    }

    /// It names what was run, and promises no bits.
    pub fn plan_hash(&self, flags: &Flags) -> PlanHash {
        let Device { class, constants, .. } = &self.device;
        let plan = format!("{:?}", (self.content, class, constants, self.disabled(flags)));
        let mut hash = [0; 16];
        blake3::Hasher::new().update(plan.as_bytes()).finalize_xof().fill(&mut hash);
        PlanHash(hash)
    }

    /// The value of HRX's variable. None leaves it unset.
    pub fn disabled(&self, flags: &Flags) -> Option<String> {
        let Options { dispatch, device, .. } = &self.options;
        let mut items = if device.is_hrx() { dispatch.disabled(flags) } else { Vec::new() };
        if self.shares_cache() && !items.contains(&ONE_SEQUENCE_ATTENTION) {
            items.push(ONE_SEQUENCE_ATTENTION);
        }
        dispatch.pinned.clone().or((!items.is_empty()).then(|| items.join(",")))
    }

    /// HRX attends on the GPU only when all slots are in one cache.
    fn shares_cache(&self) -> bool {
        self.slots > 1 && self.halves().any(Place::is_hrx)
    }

    /// All but where it listens and keeps its slots.
    pub(crate) fn command(&self, place: &Place, flags: &Flags) -> Command {
        let (options, mut command) = (&self.options, program(&self.options));
        if let Some(list) = self.disabled(flags) {
            command.env(DISABLE_DISPATCH, list);
        }
        // With no layers, a device for prompts would be one in name only.
        let layers =
            options.gpu_layers.as_deref().filter(|&n| n != "0" || *place == options.device);
        let layers = layers.unwrap_or("999");
        command.arg("-m").arg(&self.model).args(match place {
            // Given a GPU and no layers, llama.cpp still sends it the products of large batches.
            Place::Gpu(name) if layers != "0" || options.claims_host_buffers => {
                ["--device", name, "-ngl", layers]
            }
            _ => ["--device", "none", "-ngl", "0"],
        });
        let cache = self.context.saturating_mul(self.slots);
        command.args([
            "-c",
            &cache.to_string(),
            "-np",
            &self.slots.to_string(),
            "-b",
            PROMPT_BATCH,
        ]);
        command.args(self.shares_cache().then_some("-kvu"));
        // Its own store of prompts knows no salt, and the model's template is the coordinator's.
        command.args(["--cache-ram", "0", "--no-jinja", "--chat-template", "chatml"]);
        if let Some(threads) = options.threads {
            command.args(["-t", &threads.to_string()]);
        }
        if options.prefill_device.is_some() {
            // Left to themselves, two devices may lay the cache out differently.
            command.args(["-fa", "on", "-ctk", "f16", "-ctv", "f16"]);
        } else if options.plain {
            command.args(["-fa", "off", "--no-repack", "-ub", "16"]);
        }
        let mut scale = |kind, factor: f64| {
            command.args(["--rope-scaling", kind, "--rope-scale", &factor.to_string()]);
        };
        match options.rope_scaling {
            None => {}
            Some(RopeOverride::None) => scale("none", 1.0),
            Some(RopeOverride::Linear { factor }) => scale("linear", factor),
            Some(RopeOverride::Yarn { factor, original_context }) => {
                scale("yarn", factor);
                command.args(["--yarn-orig-ctx", &original_context.unwrap_or(0).to_string()]);
            }
        }
        command
    }
}

fn program(options: &Options) -> Command {
    let mut command = Command::new(&options.program);
    for (name, _) in vars_os() {
        if WITHHELD_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    if !options.claims_host_buffers {
        command.env_remove(CLAIM_HOST_BUFFERS);
    }
    // On an abort it would otherwise attach a debugger to itself, and be slow to die.
    command.env("GGML_NO_BACKTRACE", "1").stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// What the program prints. If it fails here, starting it will say more.
async fn ask(options: &Options, question: &str) -> Result<String, Failure> {
    let mut command = program(options);
    if options.device.is_hrx() && options.dispatch.pinned.is_none() {
        command.env(DISABLE_DISPATCH, crate::DECODE_SPLIT);
    }
    let path = &options.program;
    match timeout(QUESTION_TIMEOUT, command.arg(question).output()).await {
        Ok(Ok(output)) => {
            Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
        }
        Ok(Err(error)) => Err(Cause::Unusable.with(format!(
            "cannot run {path:?}: {error}: put {ENGINE} on the PATH, or give --llama-server PATH"
        ))),
        Err(_) => Err(Cause::Hang.with(format!("{path:?} did not answer {question}"))),
    }
}

/// Names and descriptions, from lines such as `  HRX0: Radeon (98304 MiB, 98000 MiB free)`. A BLAS
/// library is listed too, with no memory.
fn gpus(listing: &str) -> Vec<(&str, &str)> {
    let gpus = listing.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("  ")?.split_once(": ")?;
        let (description, memory) = rest.strip_suffix(" MiB free)")?.rsplit_once(" (")?;
        (!memory.starts_with("0 ")).then_some((name, description))
    });
    gpus.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "Available devices:\n  BLAS: MKL (0 MiB, 0 MiB free)\n  \
        HRX0: gfx1151 (9 MiB, 8 MiB free)\n  Vulkan0: Radeon (RADV) (9 MiB, 8 MiB free)\n";

    fn options(device: Place) -> Options {
        Options {
            program: ENGINE.into(),
            device,
            prefill_device: None,
            gpu_layers: None,
            parallel: None,
            threads: None,
            kv: Default::default(),
            rope_scaling: None,
            dispatch: Default::default(),
            claims_host_buffers: false,
            plain: false,
        }
    }

    #[test]
    fn auto_takes_the_first_gpu_that_is_not_hrx_or_says_why_it_took_the_cpu() {
        let Device { id, name, .. } = Setup::settle(options(Place::Auto), "1", LISTING).device;
        assert_eq!((&*id, &*name), ("vulkan:0", "Radeon (RADV)"));
        let setup = Setup::settle(options(Place::Auto), "1", "  BLAS: MKL (0 MiB, 0 MiB free)");
        assert_eq!((&*setup.device.id, setup.cpu_fallback.is_some()), ("cpu", true));
    }

    #[test]
    fn with_no_layers_the_decoding_server_gets_no_device_and_the_prompts_server_keeps_its_own() {
        let (gpu_layers, prefill_device) = (Some("0".into()), Some(Place::Gpu("HRX0".into())));
        let options = Options { gpu_layers, prefill_device, ..options(Place::Auto) };
        let setup = Setup::settle(options, "1", LISTING);
        for (place, expected) in
            setup.halves().zip([r#""none" "-ngl" "0""#, r#""HRX0" "-ngl" "999""#])
        {
            assert!(format!("{:?}", setup.command(place, &Flags::default())).contains(expected));
        }
    }

    #[test]
    fn several_slots_on_hrx_share_a_cache_without_the_attention_that_would_mix_them() {
        let hrx = Place::Gpu("HRX0".into());
        let setup = Setup { slots: 2, ..Setup::settle(options(hrx.clone()), "1", LISTING) };
        let flags = Flags::all_off(setup.device.backend);
        assert_eq!(setup.disabled(&flags).unwrap(), "decode_split,qwen.attention");
        assert!(setup.command(&hrx, &flags).as_std().get_args().any(|word| word == "-kvu"));
    }
}
