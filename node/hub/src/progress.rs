//! How a download shows its progress.

use indicatif::{HumanBytes, ProgressStyle};

pub trait Progress {
    /// A file starts, or starts again after a break, with `done` of its `total` bytes on disk.
    fn start(&mut self, _file: &str, _done: u64, _total: u64) {}
    fn advance(&mut self, _bytes: u64) {}
    fn finish(&mut self) {}
}

/// Shows nothing.
impl Progress for () {}

/// A bar on standard error, or a line of the log for each tenth where that is no terminal.
#[derive(Default)]
pub struct ProgressBar(Option<indicatif::ProgressBar>);

/// A smaller file has arrived before its progress could be read.
const WORTH_SHOWING: u64 = 5_000_000;

impl Progress for ProgressBar {
    fn start(&mut self, file: &str, done: u64, total: u64) {
        if total < WORTH_SHOWING {
            return;
        }
        let template = "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec} {eta}";
        let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
        let bar = indicatif::ProgressBar::new(total).with_style(style.progress_chars("=> "));
        let bar = bar.with_message(file.to_owned()).with_position(done);
        bar.reset_eta();
        if bar.is_hidden() {
            tracing::info!("downloading {file} ({})", HumanBytes(total));
        }
        self.0 = Some(bar);
    }

    fn advance(&mut self, bytes: u64) {
        let Some(bar) = &self.0 else { return };
        let total = bar.length().unwrap_or(0);
        let tenths = || bar.position() / (total / 10).max(1);
        let before = tenths();
        bar.inc(bytes);
        if bar.is_hidden() && tenths() > before {
            tracing::info!("downloading {}: {}%", bar.message(), tenths() * 10);
        }
    }

    fn finish(&mut self) {
        if let Some(bar) = self.0.take() {
            bar.finish();
        }
    }
}
