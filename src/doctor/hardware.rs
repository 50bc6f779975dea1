//! The GPUs as Linux sees them, which it does with or without Vulkan.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Nvidia,
    Amd,
    Intel,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Card {
    pub maker: Maker,
    /// Its place on the PCI bus.
    pub slot: String,
    /// The kernel's driver that has it.
    pub driver: Option<String>,
}

/// A file through which a program reaches a GPU.
#[derive(Debug)]
pub struct DeviceFile {
    pub path: PathBuf,
    pub group: String,
    /// Why this user cannot open it.
    pub refusal: Option<io::Error>,
}

#[derive(Debug, Default)]
pub struct Hardware {
    pub cards: Vec<Card>,
    pub files: Vec<DeviceFile>,
}

impl Hardware {
    pub fn under(root: &Path) -> Self {
        let cards =
            children(&root.join("sys/bus/pci/devices")).into_iter().filter_map(|it| card(&it));
        let groups = fs::read_to_string(root.join("etc/group")).unwrap_or_default();
        let files = ["dev/dri", "dev"].into_iter().flat_map(|it| children(&root.join(it)));
        let files = files.filter(|path| is_a_gpus(&name(path))).map(|path| DeviceFile {
            group: group(&path, &groups).unwrap_or_else(|| "render".into()),
            refusal: File::options().read(true).write(true).open(&path).err(),
            path,
        });
        Self { cards: cards.collect(), files: files.collect() }
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_a_gpus(name: &str) -> bool {
    let numbered = |stem| name.strip_prefix(stem).is_some_and(|rest| rest.parse::<u32>().is_ok());
    numbered("renderD") || numbered("nvidia") || name == "nvidiactl"
}

/// Other makers' display controllers, such as a server's console, run no models.
fn card(folder: &Path) -> Option<Card> {
    const DISPLAY_CONTROLLER: &str = "0x03";
    let read = |file| fs::read_to_string(folder.join(file)).ok();
    read("class").filter(|class| class.starts_with(DISPLAY_CONTROLLER))?;
    let maker = match read("vendor")?.trim() {
        "0x10de" => Maker::Nvidia,
        "0x1002" => Maker::Amd,
        "0x8086" => Maker::Intel,
        _ => return None,
    };
    let driver = fs::read_link(folder.join("driver")).ok().map(|link| name(&link));
    Some(Card { maker, slot: name(folder), driver })
}

/// Its number, if it has no name here, as in a container.
fn group(path: &Path, groups: &str) -> Option<String> {
    let id = fs::metadata(path).ok()?.gid().to_string();
    let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
    Some(line.and_then(|line| line.split(':').next()).map_or(id, Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gpus_are_taken_from_the_bus_and_only_their_files_from_dev() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        for (slot, class, vendor) in [
            ("01", "0x030000", "0x1002"),
            ("02", "0x030200", "0x10de"),
            ("03", "0x030000", "0x1a03"),
            ("04", "0x040300", "0x10de"),
        ] {
            write(&format!("sys/bus/pci/devices/{slot}/class"), &format!("{class}\n"));
            write(&format!("sys/bus/pci/devices/{slot}/vendor"), &format!("{vendor}\n"));
        }
        let link = root.path().join("sys/bus/pci/devices/01/driver");
        std::os::unix::fs::symlink("../../drivers/amdgpu", link).unwrap();
        for file in ["dri/card0", "dri/renderD128", "nvidia0", "nvidia-uvm", "null"] {
            write(&format!("dev/{file}"), "");
        }
        write("etc/group", &format!("gpus:x:{}:\n", fs::metadata(&root).unwrap().gid()));

        let Hardware { cards, files } = Hardware::under(root.path());
        let amd = Card { maker: Maker::Amd, slot: "01".into(), driver: Some("amdgpu".into()) };
        assert_eq!(cards, [amd, Card { maker: Maker::Nvidia, slot: "02".into(), driver: None }]);
        let files: Vec<_> =
            files.iter().map(|it| format!("{} {}", name(&it.path), it.group)).collect();
        assert_eq!(files, ["renderD128 gpus", "nvidia0 gpus"]);
    }
}
