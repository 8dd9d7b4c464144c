//! Asks before anything is destroyed.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, ensure};
use ostraca_model::text::escaped;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// `deed` completes "This would".
    pub fn ask(&self, deed: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(stdin().is_terminal(), "this would {deed}; add --yes to go ahead");
        eprint!("This would {deed}. Go ahead? [y/N] ");
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        let is_yes = ["y", "yes"].contains(&&*answer.trim().to_lowercase());
        ensure!(
            is_yes,
            "the answer was \"{}\", so nothing was changed",
            escaped(answer.trim().as_bytes())
        );
        Ok(())
    }
}
