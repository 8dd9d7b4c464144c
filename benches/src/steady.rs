//! Random writes with reads, for long enough that flushes, compactions and splits all recur.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use ostraca_proto::v1::CollectGarbageRequest;
use tokio::time::{Instant, sleep};

use crate::compare::sample::median;
use crate::driver::{self, Shape, drive, scattered};
use crate::markdown;
use crate::server::Ostraca;

const WINDOW: Duration = Duration::from_secs(10);
const READERS: usize = 16;

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    ostraca: Ostraca,
    /// Rows of 1,000 bytes, which are loaded first and then overwritten
    #[arg(long, default_value_t = 2_000_000)]
    rows: u64,
    /// Windows of ten seconds
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    windows: u32,
}

pub async fn run(Settings { ostraca, rows, windows }: Settings) -> Result<()> {
    let server = ostraca.start(false)?;
    let table = &driver::create(&server.client, "steady", Vec::new()).await?;
    driver::fill(table, 0..rows).await?;
    // The load has left its files out of the page cache.
    driver::scan(table, 0..rows).await?;
    let (started, length) = (Instant::now(), WINDOW * windows);
    let counts = [(); 2].map(|()| RefCell::new(vec![0.0; windows as usize]));
    let count = |kind: usize, part: &Range<u64>| {
        let window = started.elapsed().div_duration_f64(WINDOW) as usize;
        if let Some(count) = counts[kind].borrow_mut().get_mut(window) {
            *count += (part.end - part.start) as f64 / WINDOW.as_secs_f64();
        }
        Ok(())
    };
    let write = async |part: Range<u64>| {
        driver::write(table, scattered(part.clone(), rows)).await.and_then(|()| count(0, &part))
    };
    let read = async |part: Range<u64>| {
        driver::read(table, scattered(part.clone(), rows)).await.and_then(|()| count(1, &part))
    };
    let is_over = Cell::new(false);
    let work = async {
        let reading = drive(1 << 40..u64::MAX / 2, Shape::new(READERS, 10), length, read);
        let timings = tokio::try_join!(drive(0..1 << 40, Shape::BULK, length, write), reading);
        is_over.set(true);
        timings
    };
    // Without this, a minute's garbage would need many times the table's size in disk.
    let collect = async {
        while !is_over.get() {
            server.client.admin().collect_garbage(CollectGarbageRequest {}).await?;
            sleep(Duration::from_secs(2)).await;
        }
        Ok(())
    };
    let ((writing, reading), ()) = tokio::try_join!(work, collect)?;
    let line = |(name, (counts, timing)): (&str, (&RefCell<Vec<f64>>, driver::Timing))| {
        let (counts, p99) = (counts.take(), timing.millis_at(0.99));
        eprintln!("{name}: {counts:.0?}");
        let (usual, worst) = (median(counts.clone()), counts.into_iter().fold(f64::MAX, f64::min));
        vec![
            name.to_owned(),
            format!("{usual:.0}"),
            format!("{worst:.0}"),
            format!("{:.2}", worst / usual),
            format!("{p99:.0}"),
        ]
    };
    let lines =
        ["written", "read"].into_iter().zip(counts.iter().zip([writing, reading])).map(line);
    let header = ["Rows/s", "Median window", "Worst window", "Ratio", "p99 ms"];
    println!("{}Peak memory: {}.", markdown(&header, lines.collect()), server.peak_memory());
    Ok(())
}
