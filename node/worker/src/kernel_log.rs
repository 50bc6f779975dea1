//! What the operating system's log says of GPUs. Any other line may hold anything, and is dropped.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Once;

use tracing::info;

/// Names another file to follow, for a node that may not read the device.
const VARIABLE: &str = "LAZARET_KERNEL_LOG";
const DEVICE: &str = "/dev/kmsg";

/// A line is taken if it has all the words of one of these, in order.
const ALLOWED: [&[&str]; 4] =
    [&["[gfxhub", "page fault"], &["ring ", " timeout"], &["GPU reset begin"], &["NVRM: Xid"]];

/// The device refuses a buffer that is shorter than its next record.
const RECORD_BYTES: usize = 8192;
const MOST_READS: usize = 1 << 16;
const MOST_LINES: usize = 10;
const LONGEST_LINE: usize = 300;

pub(crate) struct KernelLog(Option<File>);

impl KernelLog {
    /// Follows the log from its present end.
    pub fn open() -> Self {
        static SAID: Once = Once::new();
        let path = std::env::var_os(VARIABLE).map_or(DEVICE.into(), PathBuf::from);
        let say =
            |error| info!("incidents will lack the kernel's log: {}: {error}", path.display());
        Self(follow(&path).map_err(|error| SAID.call_once(|| say(error))).ok())
    }

    /// The first few allowed lines since the last call: what follows a fault is mostly its echo.
    pub fn recent(&mut self) -> Vec<String> {
        let Some(file) = &mut self.0 else { return Vec::new() };
        let (mut lines, mut unended, mut buffer) = (Vec::new(), Vec::new(), [0; RECORD_BYTES]);
        for _ in 0..MOST_READS {
            match file.read(&mut buffer) {
                Ok(length @ 1..) => unended.extend_from_slice(&buffer[..length]),
                // Records were overwritten before they were read, and the next is the oldest left.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                Ok(0) | Err(_) => break,
            }
            let ended = unended.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            lines.extend(String::from_utf8_lossy(&unended[..ended]).lines().filter_map(allowed));
            lines.truncate(MOST_LINES);
            unended.drain(..ended.max(unended.len().saturating_sub(RECORD_BYTES)));
        }
        lines
    }
}

fn follow(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    rustix::io::ioctl_fionbio(&file, true)?;
    file.seek(SeekFrom::End(0))?;
    Ok(file)
}

fn allowed(line: &str) -> Option<String> {
    // The device puts "priority,number,time,flags;" before each message.
    let is_header =
        |header: &str| header.split(',').next().is_some_and(|n| n.parse::<u16>().is_ok());
    let text = line.split_once(';').filter(|(header, _)| is_header(header)).map_or(line, |it| it.1);
    let has = |words: &&[&str]| {
        words.iter().try_fold(text, |rest, word| Some(rest.split_once(word)?.1)).is_some()
    };
    let is_of_a_gpu = ["amdgpu", "NVRM"].iter().any(|driver| text.contains(driver));
    let printable = text.chars().filter(|c| c.is_ascii_graphic() || *c == ' ');
    (is_of_a_gpu && ALLOWED.iter().any(has)).then(|| printable.take(LONGEST_LINE).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_of_a_gpu_fault_are_taken_and_only_as_plain_text() {
        for line in [
            "amdgpu 0000:c5:00.0: amdgpu: [gfxhub] page fault (src_id:0 ring:24 vmid:8 pasid:32771)",
            "amdgpu 0000:03:00.0: amdgpu: [gfxhub0] retry page fault (src_id:0 ring:0 vmid:1)",
            "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring comp_1.1.0 timeout, signaled seq=7",
            "amdgpu 0000:c5:00.0: amdgpu: GPU reset begin!",
            "NVRM: Xid (PCI:0000:01:00): 31, pid=12, Ch 00000008; MMU Fault",
        ] {
            assert_eq!(allowed(line).as_deref(), Some(line));
            assert_eq!(allowed(&format!("3,812,5140900,-;{line}\x1b")).as_deref(), Some(line));
        }
        for line in ["audit: string timeout for alice", "amdgpu: ring gfx uses VM inv eng 0", ""] {
            assert_eq!(allowed(line), None);
        }
    }
}
