//! Standalone HBase, and the Java program in `benches/peers/hbase` that calls it.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::TcpListener;
use std::ops::Range;
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::case::Case;
use super::subject::Run;
use crate::data::Data;
use crate::server::Process;
use crate::workload::Call;

/// More than it makes in a second, so that no more calls are written down than it could need.
const MOST_CALLS_PER_SECOND: u64 = 100_000;

pub struct HBase {
    driver: Process,
    answers: BufReader<ChildStdout>,
    server: Process,
    folder: TempDir,
}

impl HBase {
    /// `built` is that program's `target` folder. Without `hsync`, HBase does not sync its log.
    pub fn start(built: &Path, scratch: &Path, memory_bytes: u64, hsync: bool) -> Result<Self> {
        let folder = tempfile::tempdir_in(std::path::absolute(scratch)?)?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let java = |class: &str, heap_bytes: u64| {
            let mut java = Command::new("java");
            java.arg(format!("@{}", built.join("classes/java-options").display()))
                .args([format!("-Xms{heap_bytes}"), format!("-Xmx{heap_bytes}")])
                .args([format!("-Dbench.port={port}"), format!("-Dbench.hsync={hsync}")])
                .arg(format!("-Dbench.folder={}", folder.path().display()))
                .args(["-cp", &format!("{0}/classes:{0}/dependency/*", built.display()), class]);
            java
        };
        // With a heap of just that size it runs out of memory, as the master shares it.
        let server = Process::spawn(
            java("org.apache.hadoop.hbase.master.HMaster", 2 * memory_bytes)
                .arg("start")
                .stdout(Stdio::null()),
        )?;
        let mut driver =
            Process::spawn(java("Driver", 2 << 30).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let answers = BufReader::new(driver.0.stdout.take().context("no output")?);
        Ok(Self { driver, answers, server, folder })
    }

    /// The server's, and the client's.
    pub fn process_ids(&self) -> [u32; 2] {
        [self.server.0.id(), self.driver.0.id()]
    }

    pub fn order(&mut self, order: &str) -> Result<Vec<f64>> {
        writeln!(self.driver.0.stdin.as_ref().context("no input")?, "{order}")?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        let numbers =
            answer.strip_prefix("done").with_context(|| format!("HBase failed to {order}"))?;
        Ok(numbers.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    }

    pub fn create_table(&mut self, data: &Data) -> Result<()> {
        let Data { rows, columns, versions, value_bytes, is_compressible, in_memory } = data;
        self.order(&format!(
            "create {rows} {columns} {versions} {value_bytes} {is_compressible} {in_memory}"
        ))
        .map(drop)
    }

    pub fn run(&mut self, case: &Case, calls: Range<u64>, limit: Duration) -> Result<Run> {
        let mut plan = BufWriter::new(File::create(self.folder.path().join("calls"))?);
        for number in calls.clone().take(((limit.as_secs() + 1) * MOST_CALLS_PER_SECOND) as usize) {
            let (kind, numbers) =
                match case.workload.call(number, &case.data, case.shape.rows_per_call) {
                    Call::Read(rows) => (0, rows),
                    Call::Write(rows) => (1, rows),
                    Call::Scan(rows) => (2, vec![rows.start, rows.end]),
                    Call::Update { row, column, reads_first } => {
                        (3 + u64::from(reads_first), vec![row, column])
                    }
                };
            for number in [kind, numbers.len() as u64].into_iter().chain(numbers) {
                plan.write_all(&number.to_be_bytes())?;
            }
        }
        plan.flush()?;
        let (in_flight, rate) = (case.shape.in_flight, case.shape.rate.unwrap_or(0));
        let [made, rows, seconds, p50_millis, p99_millis] =
            self.order(&format!("run {in_flight} {rate} {}", limit.as_millis()))?[..]
        else {
            bail!("the Java program gave no figures");
        };
        Ok(Run {
            reached: calls.start + made as u64,
            rows: rows as u64,
            seconds,
            p50_millis,
            p99_millis,
        })
    }
}
