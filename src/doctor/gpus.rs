//! From what Linux and Vulkan say to what stands between a node and its GPU.

use lazaret_loader::DeviceChoice;
use lazaret_vulkan::{Absence, Sighting};
use rustix::io::Errno;

use super::finding::{Finding, Verdict};
use super::hardware::{Card, DeviceFile, Hardware, Maker};

const CARD: &str = "card";
const ACCESS: &str = "access";
const VULKAN: &str = "vulkan";

/// A missing piece is bad where there is a GPU or one was asked for. Elsewhere the CPU serves.
pub fn diagnose(
    hardware: &Hardware,
    vulkan: &Result<Vec<Sighting>, Absence>,
    choice: DeviceChoice,
) -> Vec<Finding> {
    let has_a_gpu = vulkan.iter().flatten().any(is_a_gpu);
    let is_expected =
        choice != DeviceChoice::Auto || !hardware.cards.is_empty() || !hardware.files.is_empty();
    let verdict = Verdict::bad_if(is_expected && !has_a_gpu);

    let mut findings: Vec<_> = hardware.cards.iter().map(|it| card(it, verdict)).collect();
    findings.extend(hardware.files.iter().map(|it| file(it, verdict)));
    if hardware.files.is_empty()
        && hardware.cards.iter().any(|it| it.driver.is_some())
        && !has_a_gpu
    {
        findings.push(verdict.of(
            ACCESS,
            "the kernel has a GPU, but its files are not in /dev",
            "In a container, pass them in: --device /dev/dri for AMD and Intel, --gpus all for NVIDIA.",
        ));
    }

    let is_blocked = findings.iter().any(|finding| finding.verdict == Verdict::Bad);
    let get_a_driver = match (is_blocked, is_expected) {
        (true, _) => format!("Mend the above first. If this remains: {}", drivers(&hardware.cards)),
        (false, true) => drivers(&hardware.cards),
        (false, false) => "Linux sees no GPU either, so models will run on the CPU.".into(),
    };
    let sightings = match vulkan {
        Ok(sightings) => sightings,
        Err(absence) => {
            let advice = match absence {
                Absence::Loader(_) if is_expected => {
                    "Install libvulkan1 (Debian, Ubuntu), vulkan-loader (Fedora) or vulkan-icd-loader (Arch).".into()
                }
                _ => get_a_driver,
            };
            findings.push(verdict.of(VULKAN, absence.to_string(), advice));
            return findings;
        }
    };
    for Sighting { index, name, driver, software, lacks } in sightings {
        let device = format!("vulkan:{index} is {name} ({driver})");
        findings.push(match lacks {
            Some(what) => verdict.of(
                VULKAN,
                format!("{device}, which lacks {what}"),
                "A newer driver may have it.",
            ),
            None if *software => {
                Finding::ok(VULKAN, format!("{device}: software, which auto passes over"))
            }
            None => Finding::ok(VULKAN, device),
        });
    }
    if sightings.iter().all(|sighting| sighting.software) {
        let found = match sightings.is_empty() {
            true => "no Vulkan driver has found a device",
            false => "the only device is software, which is far slower than the CPU back end",
        };
        findings.push(verdict.of(VULKAN, found, get_a_driver));
    } else if let DeviceChoice::Vulkan(Some(index)) = choice
        && !sightings.iter().any(|it| it.index == index && is_a_gpu(it))
    {
        let found = format!("vulkan:{index} was asked for, and is not a GPU that can be used");
        findings.push(Verdict::Bad.of(VULKAN, found, "Give --device one of the above, or auto."));
    }
    findings
}

fn is_a_gpu(sighting: &Sighting) -> bool {
    !sighting.software && sighting.lacks.is_none()
}

fn card(Card { maker, slot, driver }: &Card, verdict: Verdict) -> Finding {
    let (maker, advice) = match maker {
        Maker::Nvidia => ("NVIDIA", "Install NVIDIA's driver (nvidia-driver), and reboot."),
        Maker::Amd => ("AMD", "Install its firmware, load amdgpu, and see what dmesg says of it."),
        Maker::Intel => {
            ("Intel", "Install its firmware, load xe or i915, and see what dmesg says of it.")
        }
    };
    let card = format!("{maker} GPU at {slot}");
    match driver.as_deref() {
        None => verdict.of(CARD, format!("{card} has no kernel driver"), advice),
        Some("vfio-pci") => verdict.of(
            CARD,
            format!("{card} is kept for a virtual machine (vfio-pci)"),
            "Run the node in that machine, or give the card back to its own driver.",
        ),
        Some(driver) => Finding::ok(CARD, format!("{card}, driven by {driver}")),
    }
}

fn file(DeviceFile { path, group, refusal }: &DeviceFile, verdict: Verdict) -> Finding {
    let Some(error) = refusal else {
        return Finding::ok(ACCESS, format!("{} can be opened", path.display()));
    };
    let advice = match Errno::from_io_error(error) {
        Some(Errno::ACCESS) if group == "root" => {
            "Only root may use it: give it to the group render with a udev rule.".into()
        }
        Some(Errno::ACCESS) => format!(
            "Run `sudo usermod -aG {group} $USER` and log in again. In a container, give --group-add {group}."
        ),
        Some(Errno::PERM) => {
            "A device filter forbids it: allow it with DeviceAllow= in systemd, or --device in a container.".into()
        }
        _ => "Its driver is not working: see what dmesg says.".into(),
    };
    verdict.of(ACCESS, format!("{} cannot be opened: {error}", path.display()), advice)
}

fn drivers(cards: &[Card]) -> String {
    const MESA: &str =
        "For AMD and Intel, install mesa-vulkan-drivers (vulkan-radeon or vulkan-intel on Arch).";
    const NVIDIA: &str = "For NVIDIA, install the driver's Vulkan part (nvidia-vulkan-icd on Debian, \
         libnvidia-gl on Ubuntu); a container needs graphics in NVIDIA_DRIVER_CAPABILITIES.";
    let has = |is_nvidia| {
        cards.is_empty() || cards.iter().any(|it| (it.maker == Maker::Nvidia) == is_nvidia)
    };
    let wanted = [(MESA, has(false)), (NVIDIA, has(true))].into_iter().filter(|(_, it)| *it);
    wanted.map(|(advice, _)| advice).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(maker: Maker, driver: Option<&str>, files: &[Option<Errno>]) -> Hardware {
        let file = |refusal: &Option<Errno>| DeviceFile {
            path: "/dev/dri/renderD128".into(),
            group: "render".into(),
            refusal: refusal.map(Into::into),
        };
        let card = Card { maker, slot: "0000:03:00.0".into(), driver: driver.map(Into::into) };
        Hardware { cards: vec![card], files: files.iter().map(file).collect() }
    }

    fn device(software: bool) -> Sighting {
        Sighting { index: 0, name: "G".into(), driver: "D".into(), software, lacks: None }
    }

    /// The worst verdict, and the first finding that has it.
    fn worst(
        hardware: &Hardware,
        vulkan: Result<Vec<Sighting>, Absence>,
        choice: &str,
    ) -> (Verdict, String) {
        let findings = diagnose(hardware, &vulkan, choice.parse().unwrap());
        let worst = findings.iter().rev().max_by_key(|finding| finding.verdict).unwrap();
        (worst.verdict, worst.to_string())
    }

    #[test]
    fn each_thing_that_keeps_a_node_from_its_gpu_is_bad_and_has_its_own_advice() {
        let amd = |files| machine(Maker::Amd, Some("amdgpu"), files);
        let software = || Ok(vec![device(true)]);
        let old = Sighting { lacks: Some("Vulkan 1.2"), ..device(false) };
        for (hardware, vulkan, advice) in [
            (amd(&[None]), Err(Absence::Loader("no such file".into())), "libvulkan1"),
            (amd(&[None]), Err(Absence::Driver), "mesa-vulkan-drivers"),
            (amd(&[None]), software(), "mesa-vulkan-drivers"),
            (amd(&[None]), Ok(vec![]), "mesa-vulkan-drivers"),
            (amd(&[None]), Ok(vec![old]), "A newer driver"),
            (amd(&[Some(Errno::ACCESS)]), software(), "usermod -aG render"),
            (amd(&[Some(Errno::PERM)]), software(), "DeviceAllow"),
            (amd(&[]), software(), "--device /dev/dri"),
            (machine(Maker::Nvidia, Some("nvidia"), &[None]), software(), "nvidia-vulkan-icd"),
            (machine(Maker::Nvidia, None, &[]), software(), "nvidia-driver"),
        ] {
            let (verdict, text) = worst(&hardware, vulkan, "auto");
            assert!(verdict == Verdict::Bad && text.contains(advice), "{text}");
        }
    }

    #[test]
    fn a_machine_with_no_gpu_is_bad_only_if_one_was_asked_for() {
        let (verdict, text) = worst(&Hardware::default(), Err(Absence::Driver), "auto");
        assert!(verdict == Verdict::Warning && text.contains("will run on the CPU"), "{text}");
        assert_eq!(worst(&Hardware::default(), Ok(vec![device(true)]), "vulkan").0, Verdict::Bad);
    }

    #[test]
    fn one_good_gpu_is_enough_unless_another_was_asked_for() {
        let hardware = machine(Maker::Amd, Some("amdgpu"), &[None, Some(Errno::ACCESS)]);
        assert_eq!(worst(&hardware, Ok(vec![device(false)]), "auto").0, Verdict::Warning);
        assert_eq!(worst(&hardware, Ok(vec![device(false)]), "vulkan:1").0, Verdict::Bad);
    }
}
