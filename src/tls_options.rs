//! The options of `serve` and `coordinator` for HTTPS and for the nodes' certificates.

use std::path::PathBuf;
use std::time::Duration;

use lazaret_server::AdmissionConfig;
use lazaret_trust::CertificateFiles;

const TEN_YEARS: u64 = 3653 * 24 * 3600;

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// The certificate for clients' HTTPS, in PEM, with any intermediates after it
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM. Both files are read again when they change
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long a node's certificate lasts; nodes renew theirs by themselves
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(3..=TEN_YEARS))]
    #[arg(default_value_t = AdmissionConfig::default().certificate_lifetime.as_secs())]
    certificate_lifetime: u64,
}

impl TlsOptions {
    pub fn config(self) -> AdmissionConfig {
        let files = self.tls_cert.zip(self.tls_key);
        AdmissionConfig {
            certificate_lifetime: Duration::from_secs(self.certificate_lifetime),
            https: files.map(|(certificate, key)| CertificateFiles { certificate, key }),
            ..AdmissionConfig::default()
        }
    }
}
