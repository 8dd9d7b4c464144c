//! How Ostraca stands to each peer, in the best and the worst case of each kind.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use tokio::time::Instant;

use super::Contestant::{self, *};
use super::case::{Case, Suite};
use super::sample::{Figures, Sample, find, median};
use crate::driver::Shape;
use crate::markdown;

pub fn table(samples: &[Sample], rows: u64, scratch: &Path) -> Result<String> {
    let paper = [Suite::Batched.cases(rows), Suite::Single.cases(rows)].concat();
    let with_ycsb = [paper.clone(), Suite::Ycsb.cases(rows)].concat();
    let (writes, reads): (Vec<_>, Vec<_>) =
        paper.iter().partition(|case| case.workload.only_writes());
    let latency = Suite::Latency.cases(rows);
    let shaped = |shape, writes| -> Vec<Case> {
        latency
            .iter()
            .copied()
            .filter(|case| case.shape == shape && case.workload.only_writes() == writes)
            .collect()
    };
    let line = |what: &str,
                [ours, theirs]: [Contestant; 2],
                cases: &[Case],
                ratio: &dyn Fn(&Figures, &Figures) -> f64| {
        let of = |case: &Case| {
            let ratio =
                ratio(find(samples, ours.name(), case)?, find(samples, theirs.name(), case)?);
            Some((ratio, format!("{ratio:.2} ({}, {})", case.name, case.shape)))
        };
        let mut ratios: Vec<_> = cases.iter().filter_map(of).collect();
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        let title = format!("{} over {}: {what}", ours.name(), theirs.name());
        Some(vec![title, ratios.first()?.1.clone(), ratios.last()?.1.clone()])
    };
    let rate = |ours: &Figures, theirs: &Figures| ours.rows_per_second / theirs.rows_per_second;
    let thrift = |ours: &Figures, theirs: &Figures| {
        theirs.server_micros_per_row / ours.server_micros_per_row
    };
    let sync_millis = append_and_sync_millis(scratch)?;
    let lone_write = format!(
        "a lone write's median, with {sync_millis:.2} ms added to the null server's for a sync"
    );
    let lines = [
        line("rows/s", [RustClient, HbaseSync], &with_ycsb, &rate),
        line("p99", [RustClient, HbaseSync], &with_ycsb, &|ours, theirs| {
            ours.p99_millis / theirs.p99_millis
        }),
        line("rows/s", [Api, Emulator], &paper, &rate),
        line("rows written per CPU second", [Api, Emulator], &writes, &thrift),
        line("rows read per CPU second", [Api, Emulator], &reads, &thrift),
        line("single reads/s", [RustClient, Null], &shaped(Shape::new(256, 1), false), &rate),
        line(&lone_write, [Api, Null], &shaped(Shape::LONE, true), &|ours, theirs| {
            ours.p50_millis / (theirs.p50_millis + sync_millis)
        }),
        line("rows/s", [Relayed, Api], &paper, &rate),
        line("rows/s", [ApiToken, Api], &paper, &rate),
        line("rows/s", [ApiFamily, Api], &paper, &rate),
        line("rows/s", [ApiTls, Api], &paper, &rate),
        line("rows/s", [RustClientToken, RustClient], &paper, &rate),
    ];
    Ok(markdown(&["Ratio", "Lowest", "Highest"], lines.into_iter().flatten().collect()))
}

fn append_and_sync_millis(scratch: &Path) -> Result<f64> {
    let mut file = tempfile::tempfile_in(scratch)?;
    let mut append = || {
        let started = Instant::now();
        file.write_all(&[1; 1024]).and_then(|()| file.sync_data())?;
        anyhow::Ok(started.elapsed().as_secs_f64() * 1000.0)
    };
    Ok(median((0..1000).map(|_| append()).collect::<Result<Vec<_>>>()?))
}
