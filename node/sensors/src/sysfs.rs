//! The files in which Linux's own drivers show a GPU: amdgpu, i915 and xe.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use lazaret_proto::Sensors;

const MILLION: f64 = 1e6;

/// The PCI addresses of the devices that can render.
pub(crate) fn gpus(root: &Path) -> Vec<String> {
    let address = |node: PathBuf| {
        Some(fs::read_link(node.join("device")).ok()?.file_name()?.to_str()?.to_owned())
    };
    entries(&root.join("class/drm"), "renderD").into_iter().filter_map(address).collect()
}

pub(crate) fn read(root: &Path, pci_address: &str) -> Sensors {
    let device = root.join("bus/pci/devices").join(pci_address);
    let monitors = entries(&device.join("hwmon"), "hwmon");
    let monitor = |files: &[&str]| -> Option<f64> {
        files.iter().find_map(|file| monitors.iter().find_map(|it| number(&it.join(file))))
    };
    let megahertz = |file| monitor(&[file]).map(|hertz| (hertz / MILLION) as u32);
    let i915 = || {
        let cards = entries(&device.join("drm"), "card");
        cards.iter().find_map(|card| number(&card.join("gt_act_freq_mhz")))
    };
    let xe = || number(&device.join("tile0/gt0/freq0/act_freq"));
    Sensors {
        // xe, and some of AMD's accelerators, have no first one.
        temperature_celsius: monitor(&["temp1_input", "temp2_input"]).map(|it| (it / 1e3) as f32),
        core_clock_mhz: megahertz("freq1_input").or_else(i915).or_else(xe),
        memory_clock_mhz: megahertz("freq2_input"),
        power_watts: monitor(&["power1_average", "power1_input"]).map(|it| (it / MILLION) as f32),
        busy_percent: number(&device.join("gpu_busy_percent")),
        memory_used_bytes: number(&device.join("mem_info_vram_used")),
    }
}

fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(|it| it.file_name().to_string_lossy().starts_with(prefix))
        .map(|it| it.path())
        .collect()
}

/// A read fails while a GPU is asleep or being reset.
fn number<T: FromStr>(file: &Path) -> Option<T> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn system(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, contents) in files {
            let path = root.path().join("bus/pci/devices").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{contents}\n")).unwrap();
        }
        root
    }

    #[test]
    fn a_radeon_is_read_in_plain_units_and_not_mistaken_for_its_neighbour() {
        let root = system(&[
            ("0000:03:00.0/hwmon/hwmon4/temp1_input", "61500"),
            ("0000:03:00.0/hwmon/hwmon4/temp2_input", "80000"),
            ("0000:03:00.0/hwmon/hwmon4/freq1_input", "2482000000"),
            ("0000:03:00.0/hwmon/hwmon4/freq2_input", "1249000000"),
            ("0000:03:00.0/hwmon/hwmon4/power1_input", "212000000"),
            ("0000:03:00.0/gpu_busy_percent", "97"),
            ("0000:03:00.0/mem_info_vram_used", "17179869184"),
            ("0000:04:00.0/hwmon/hwmon5/temp1_input", "30000"),
        ]);
        let expected = Sensors {
            temperature_celsius: Some(61.5),
            core_clock_mhz: Some(2482),
            memory_clock_mhz: Some(1249),
            power_watts: Some(212.0),
            busy_percent: Some(97),
            memory_used_bytes: Some(16 << 30),
        };
        assert_eq!(read(root.path(), "0000:03:00.0"), expected);
        assert_eq!(read(root.path(), "0000:05:00.0"), Sensors::default());
    }

    #[test]
    fn each_of_intels_drivers_gives_what_it_has_and_an_unreadable_file_is_left_out() {
        let root = system(&[
            ("i915/drm/card1/gt_act_freq_mhz", "2400"),
            ("i915/hwmon/hwmon2/temp1_input", "N/A"),
            ("xe/tile0/gt0/freq0/act_freq", "2850"),
            ("xe/hwmon/hwmon3/temp2_input", "55000"),
        ]);
        let i915 = Sensors { core_clock_mhz: Some(2400), ..Sensors::default() };
        assert_eq!(read(root.path(), "i915"), i915);
        let xe = Sensors { core_clock_mhz: Some(2850), temperature_celsius: Some(55.0), ..i915 };
        assert_eq!(read(root.path(), "xe"), xe);
    }

    #[test]
    fn gpus_are_found_by_their_render_nodes() {
        let root = system(&[]);
        for node in ["card0", "renderD128"] {
            let node = root.path().join("class/drm").join(node);
            fs::create_dir_all(&node).unwrap();
            std::os::unix::fs::symlink("../../../0000:c5:00.0", node.join("device")).unwrap();
        }
        assert_eq!(gpus(root.path()), ["0000:c5:00.0"]);
    }
}
