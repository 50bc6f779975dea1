//! The options that `flags` and `rollout` share: which nodes, and why.

use lazaret_server::operator::{Author, DeviceClass, Engine, Label, NodeName, Selector};

#[derive(clap::Args)]
#[command(next_help_heading = "Selector (a node must match every part given)")]
pub struct Scope {
    /// The node's name
    #[arg(long, value_name = "NAME", global = true)]
    node: Option<NodeName>,
    /// One of the node's own --label options; may be repeated
    #[arg(long, value_name = "KEY=VALUE", global = true)]
    label: Vec<Label>,
    /// The whole device class, as `lazaret nodes --json` shows it
    #[arg(long, global = true)]
    class: Option<String>,
    /// Part of the device class, which ends with the driver and its version
    #[arg(long, value_name = "TEXT", global = true)]
    driver: Option<String>,
    /// cpu, vulkan, vulkan:N, a PCI id such as 10de:2330, or part of the device's name
    #[arg(long, value_name = "TEXT", global = true)]
    device: Option<String>,
    /// The model's name, as clients know it
    #[arg(long, value_name = "NAME", global = true)]
    model: Option<String>,
    /// native or llama-server
    #[arg(long, global = true)]
    engine: Option<Engine>,
}

#[derive(clap::Args)]
pub struct Why {
    /// The reason, for the log
    #[arg(long, alias = "reason", value_name = "TEXT")]
    why: Option<String>,
}

impl Scope {
    pub fn selector(self) -> anyhow::Result<Selector> {
        let Self { node, label, class, driver, device, model, engine } = self;
        let (labels, class) = (Label::collect(&label)?, class.map(DeviceClass));
        let selector = Selector { node, labels, class, driver, device, model, engine };
        Ok(selector.check().map(|()| selector)?)
    }
}

impl Why {
    pub fn author(self) -> Author {
        let named =
            ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|it| std::env::var(it).ok());
        let user = named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
        let who = format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy());
        Author { who, why: self.why.unwrap_or_default() }
    }
}

pub fn on_or_off(text: &str) -> Result<bool, &'static str> {
    match text {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err("write on or off"),
    }
}
