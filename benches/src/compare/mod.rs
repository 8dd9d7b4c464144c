//! Ostraca beside its peers: the servers take turns, and each is given the same calls.

pub mod case;
mod hbase;
pub mod null;
mod ratios;
pub mod sample;
pub mod subject;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::data::{Data, FAMILY};
use crate::server::{Ostraca, Server};
use case::{Case, Effort, Suite};
use hbase::HBase;
use subject::Subject;

#[derive(clap::Args)]
pub struct Settings {
    /// Which to run [default: all]
    #[arg(value_enum)]
    suites: Vec<Suite>,
    /// Which servers to measure [default: all that can be started]
    #[arg(long, value_enum, value_delimiter = ',')]
    servers: Vec<Contestant>,
    /// Only the cases whose names contain this
    #[arg(long, default_value = "")]
    only: String,
    /// The path of Google's `cbtemulator`
    #[arg(long)]
    emulator: Option<PathBuf>,
    /// The `target` folder of benches/peers/hbase, once Maven has built it
    #[arg(long)]
    hbase: Option<PathBuf>,
    #[command(flatten)]
    effort: Effort,
    #[command(flatten)]
    ostraca: Ostraca,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Contestant {
    Api,
    RustClient,
    /// With a token for the table
    ApiToken,
    /// With a token for one family
    ApiFamily,
    /// With a token for the table, and TLS
    ApiTls,
    RustClientToken,
    /// The Bigtable API of a node that has no tablets
    Relayed,
    Emulator,
    HbaseSync,
    /// As it ships, without syncing its log
    Hbase,
    Null,
}

impl Contestant {
    fn name(self) -> &'static str {
        match self {
            Self::Api => "Bigtable API",
            Self::RustClient => "Rust client",
            Self::ApiToken => "API, table's token",
            Self::ApiFamily => "API, family's token",
            Self::ApiTls => "API, token and TLS",
            Self::RustClientToken => "Rust client, token",
            Self::Relayed => "Another gateway",
            Self::Emulator => "Emulator",
            Self::HbaseSync => "HBase, hsync",
            Self::Hbase => "HBase",
            Self::Null => "Null",
        }
    }

    fn start(self, settings: &Settings, tag: u64) -> Result<Subject> {
        let Settings { ostraca, emulator, hbase, .. } = settings;
        let server = match self {
            Self::Api | Self::RustClient => ostraca.start(self == Self::RustClient)?,
            Self::ApiToken | Self::ApiFamily | Self::ApiTls | Self::RustClientToken => {
                let family =
                    if self == Self::ApiFamily { format!(":{FAMILY}") } else { String::new() };
                let grants = ["read", "write"]
                    .map(|level| format!("{level}:{}{family}", subject::table_id(tag)));
                ostraca.start_secured(
                    self == Self::RustClientToken,
                    &grants,
                    self == Self::ApiTls,
                )?
            }
            Self::Relayed => ostraca.start_behind_gateway()?,
            Self::Emulator => Server::emulator(emulator.as_ref().context("give --emulator")?)?,
            Self::Null => Server::null()?,
            Self::HbaseSync | Self::Hbase => {
                let (built, memory) =
                    (hbase.as_ref().context("give --hbase")?, ostraca.memory.as_u64());
                let hbase = HBase::start(built, &ostraca.scratch, memory, self == Self::HbaseSync)?;
                return Ok(Subject::hbase(self.name(), hbase));
            }
        };
        Ok(Subject::bigtable(self.name(), server, tag))
    }

    fn is_at_hand(self, settings: &Settings) -> bool {
        match self {
            Self::Emulator => settings.emulator.is_some(),
            Self::HbaseSync | Self::Hbase => settings.hbase.is_some(),
            _ => true,
        }
    }

    /// Two of them are there only to put the paper's workloads in proportion.
    fn takes_only_plain_rows(self) -> bool {
        matches!(self, Self::Null | Self::Relayed)
    }
}

pub async fn run(settings: Settings, tag: u64) -> Result<()> {
    let suites =
        if settings.suites.is_empty() { Suite::value_variants() } else { &settings.suites };
    let mut cases: Vec<_> =
        suites.iter().flat_map(|suite| suite.cases(settings.effort.rows)).collect();
    cases.retain(|case| format!("{}, {}", case.name, case.shape).contains(&settings.only));
    let is_chosen = |server: &&Contestant| match settings.servers[..] {
        [] => server.is_at_hand(&settings),
        _ => settings.servers.contains(server),
    };
    let mut chosen: Vec<_> = Contestant::value_variants().iter().filter(is_chosen).collect();
    chosen.sort_by_key(|server| server.takes_only_plain_rows());
    let mut subjects =
        chosen.iter().map(|server| server.start(&settings, tag)).collect::<Result<Vec<_>>>()?;
    let (plain, others): (Vec<Case>, Vec<Case>) = cases.iter().partition(|case| {
        Data { rows: Data::PAPER.rows, in_memory: false, ..case.data } == Data::PAPER
    });
    let mut samples = case::measure(&mut subjects, &plain, settings.effort).await?;
    subjects.truncate(chosen.partition_point(|server| !server.takes_only_plain_rows()));
    samples.extend(case::measure(&mut subjects, &others, settings.effort).await?);
    let ratios = ratios::table(&samples, settings.effort.rows, &settings.ostraca.scratch)?;
    crate::publish(
        &settings.ostraca.scratch,
        "peers",
        &(sample::tables(&samples, &cases) + &ratios),
        &samples,
    )
}
