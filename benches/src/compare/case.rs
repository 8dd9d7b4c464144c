//! The cases that servers are compared on, and the order in which they are taken through them.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::sample::{Figures, Sample};
use super::subject::Subject;
use crate::data::Data;
use crate::driver::{HOUR, Shape};
use crate::workload::Workload::{self, *};

const STRAY_DISK_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub workload: Workload,
    pub data: Data,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Suite {
    /// The paper's six workloads, with 100 rows a call
    Batched,
    /// The same, with one row a call
    Single,
    /// YCSB's workloads A to F
    Ycsb,
    /// Small values, wide rows, compressible values and many versions
    Data,
    /// One call at a time, a fixed arrival rate, and 256 calls at a time
    Latency,
}

/// In the order of the paper's table.
pub fn paper(rows: u64, shape: Shape) -> Vec<Case> {
    let data = Data { rows, ..Data::PAPER };
    let cases = [
        ("random read", RandomRead, data),
        ("random read (mem)", RandomRead, Data { rows: rows / 10, in_memory: true, ..data }),
        ("random write", RandomWrite, data),
        ("sequential read", SequentialRead, data),
        ("sequential write", SequentialWrite, data),
        ("scan", Scan, data),
    ];
    cases.map(|(name, workload, data)| Case { name, workload, data, shape }).into()
}

impl Suite {
    pub fn cases(self, rows: u64) -> Vec<Case> {
        let data = Data { rows, ..Data::PAPER };
        match self {
            Self::Batched => paper(rows, Shape::BULK),
            Self::Single => paper(rows, Shape::SINGLE),
            Self::Ycsb => {
                let (data, shape) = (Data { columns: 10, value_bytes: 100, ..data }, Shape::SINGLE);
                // The two that add rows come last, as YCSB advises.
                let cases = [
                    ("YCSB A", Updates(50)),
                    ("YCSB B", Updates(5)),
                    ("YCSB C", Updates(0)),
                    ("YCSB F", ReadThenUpdate),
                    ("YCSB D", Latest),
                    ("YCSB E", ShortScans),
                ];
                cases.map(|(name, workload)| Case { name, workload, data, shape }).into()
            }
            Self::Data => {
                let small = Data { value_bytes: 100, ..data };
                let few = Data { rows: rows / 50, ..small };
                let kinds = [
                    (
                        ["small values: write", "small values: read", "small values: scan"],
                        small,
                        100,
                    ),
                    (
                        ["wide rows: write", "wide rows: read", "wide rows: scan"],
                        Data { columns: 100, ..few },
                        10,
                    ),
                    (
                        ["compressible: write", "compressible: read", "compressible: scan"],
                        Data { is_compressible: true, ..data },
                        100,
                    ),
                    (
                        ["many versions: write", "many versions: read", "many versions: scan"],
                        Data { versions: 100, ..few },
                        10,
                    ),
                ];
                let cases = |(names, data, rows_per_call): ([_; 3], _, _)| {
                    let shape = Shape::new(64, rows_per_call);
                    let workloads = names.into_iter().zip([RandomWrite, RandomRead, Scan]);
                    workloads.map(move |(name, workload)| Case { name, workload, data, shape })
                };
                kinds.into_iter().flat_map(cases).collect()
            }
            Self::Latency => {
                let shapes =
                    [Shape::LONE, Shape { rate: Some(5000), ..Shape::SINGLE }, Shape::new(256, 1)];
                let cases = |shape| {
                    [("random read", RandomRead), ("random write", RandomWrite)]
                        .map(|(name, workload)| Case { name, workload, data, shape })
                };
                shapes.into_iter().flat_map(cases).collect()
            }
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Effort {
    /// Rows of about 1,000 bytes
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    pub rows: u64,
    /// A repeat that has not gone through the rows by then is measured on what it has done, unless
    /// it writes them in batches
    #[arg(long, default_value_t = 10.0)]
    pub seconds: f64,
    /// Each figure is the median of this many
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    pub repeats: u8,
}

impl Effort {
    pub fn time_limit(self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }
}

/// Cases with the same data share a loaded table. Each repeat of a write has an empty one.
pub async fn measure(
    subjects: &mut [Subject],
    cases: &[Case],
    effort: Effort,
) -> Result<Vec<Sample>> {
    let (mut samples, mut left) = (Vec::new(), cases.to_vec());
    while let Some(&Case { data, workload, .. }) = left.first() {
        let is_empty = workload.only_writes();
        let sharers = left
            .extract_if(.., |case| (case.data, case.workload.only_writes()) == (data, is_empty));
        for subject in subjects.iter_mut().filter(|_| !is_empty) {
            load(subject, data)
                .await
                .with_context(|| format!("{} failed to load", subject.name))?;
        }
        // Later repeats go on where the last stopped, so that they do not just reread its rows.
        let mut next_calls = vec![0; subjects.len()];
        for case in sharers {
            samples.extend(take_turns(subjects, &mut next_calls, &case, effort).await?);
        }
        for subject in subjects.iter_mut().filter(|_| !is_empty) {
            subject.drop_table().await?;
        }
    }
    Ok(samples)
}

/// Each repeat goes round all the subjects, so that a drift in the machine's speed is shared.
async fn take_turns(
    subjects: &mut [Subject],
    next_calls: &mut [u64],
    case: &Case,
    effort: Effort,
) -> Result<Vec<Sample>> {
    let calls = case.workload.calls(&case.data, case.shape.rows_per_call);
    // A write that is cut short would leave a server's flushes and compactions out of account.
    let is_bulk_write = case.workload.only_writes() && case.shape.rows_per_call > 1;
    let limit = if is_bulk_write { HOUR } else { effort.time_limit() };
    let mut repeats = vec![Vec::new(); subjects.len()];
    for repeat in 0..=effort.repeats {
        let is_warm_up = repeat == 0;
        for ((subject, next), repeats) in
            subjects.iter_mut().zip(&mut *next_calls).zip(&mut repeats)
        {
            if is_warm_up && !subject.needs_warm_up() {
                continue;
            }
            let run = match case.workload.only_writes() {
                true => write_afresh(subject, case, 0..calls, limit).await,
                false => run_from_page_cache(subject, case, *next..*next + calls, limit).await,
            };
            let (figures, reached) =
                run.with_context(|| format!("{} failed at {}", subject.name, case.name))?;
            *next = reached;
            repeats.extend((!is_warm_up).then_some(figures));
            subject.settle().await;
        }
    }
    Ok(subjects
        .iter()
        .zip(repeats)
        .map(|(subject, repeats)| Sample::new(&subject.name, case, repeats))
        .collect())
}

async fn load(subject: &mut Subject, data: Data) -> Result<()> {
    let shape = Shape::new(64, (1000 / (data.columns * data.versions)).min(100));
    let (case, calls) = (
        Case { name: "load", workload: SequentialWrite, data, shape },
        data.rows.div_ceil(shape.rows_per_call),
    );
    subject.create_table(&data).await?;
    ensure!(subject.run(&case, 0..calls, HOUR).await?.1 == calls, "loading took over an hour");
    // Reads are of files, as in the paper, and not of what is left in a memtable.
    subject.flush().await
}

/// A virtual machine may empty its page cache at any time. A run that has had to read the disk is
/// made again, after two scans have brought the server's files back to stay.
async fn run_from_page_cache(
    subject: &mut Subject,
    case: &Case,
    calls: Range<u64>,
    limit: Duration,
) -> Result<(Figures, u64)> {
    let before = subject.disk_bytes_read();
    let run = subject.run(case, calls.clone(), limit).await?;
    if subject.disk_bytes_read() - before < STRAY_DISK_BYTES {
        return Ok(run);
    }
    eprintln!("{} read the disk in {}, and goes again", subject.name, case.name);
    let scan = Case { workload: Scan, shape: Shape::new(8, 1), ..*case };
    subject.run(&scan, 0..2 * Scan.calls(&case.data, 1), HOUR).await?;
    subject.run(case, run.1..run.1 + (calls.end - calls.start), limit).await
}

async fn write_afresh(
    subject: &mut Subject,
    case: &Case,
    calls: Range<u64>,
    limit: Duration,
) -> Result<(Figures, u64)> {
    subject.create_table(&case.data).await?;
    let (figures, reached) = subject.run(case, calls, limit).await?;
    let workload = if case.workload == RandomWrite { RandomRead } else { SequentialRead };
    let read_back = Case { workload, shape: Shape { rate: None, ..case.shape }, ..*case };
    subject.run(&read_back, reached.saturating_sub(64)..reached, HOUR).await?;
    subject.drop_table().await.map(|()| (figures, reached))
}
