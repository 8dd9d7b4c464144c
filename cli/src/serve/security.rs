//! TLS, and where a node may listen.

use std::net::ToSocketAddrs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ostraca_runtime::Tls;

pub fn tls(
    certificate: &Option<PathBuf>,
    key: &Option<PathBuf>,
    ca: &Option<PathBuf>,
) -> Result<Option<Tls>> {
    match (certificate, key, ca) {
        (None, None, None) => Ok(None),
        (Some(certificate), Some(key), ca) => {
            Ok(Some(Tls::trusting(ca.clone()).with_identity(certificate, key)?))
        }
        _ => bail!("TLS needs both --tls-cert and --tls-key"),
    }
}

/// What a node has that keeps strangers out.
pub struct Defences {
    pub has_tls: bool,
    pub has_tokens: bool,
    /// The operator has said that none is wanted.
    pub are_waived: bool,
}

impl Defences {
    pub fn check(&self, flag: &str, address: &str) -> Result<()> {
        let mut resolved =
            address.to_socket_addrs().with_context(|| format!("{flag} {address}"))?;
        let steps = [
            (self.has_tls, "give --tls-cert and --tls-key"),
            (
                self.has_tokens,
                "make a token with `ostraca token create NAME --cluster-admin --store STORE`",
            ),
        ];
        let missing: Vec<_> =
            steps.iter().filter(|(is_done, _)| !is_done).map(|(_, step)| *step).collect();
        ensure!(
            missing.is_empty()
                || self.are_waived
                || resolved.all(|address| address.ip().is_loopback()),
            "{flag} {address} is not a loopback address, so the node must be secured: {}. On a \
             private network, --insecure serves without",
            missing.join(", and ")
        );
        Ok(())
    }
}
