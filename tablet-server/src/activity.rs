//! How busy each tablet is, and where in its range. The master balances and splits by this.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use ostraca_proto::Repeat;
use ostraca_proto::control::{MasterClient, TabletLoad};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::session::Session;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const CALLS_PER_SAMPLE: u64 = 8;
const SAMPLES: usize = 128;
const REPORTED_SAMPLES: usize = 32;
const REPORTED_KEY_BYTES: usize = 128;

#[derive(Default)]
pub struct Activity {
    calls: AtomicU64,
    reported_calls: AtomicU64,
    unreported_rows: AtomicU64,
    reported_memtable_bytes: AtomicU64,
    /// Rows that recent calls were for, oldest first.
    samples: Mutex<VecDeque<Bytes>>,
}

impl Activity {
    pub fn count_rows(&self, rows: u64) {
        self.unreported_rows.fetch_add(rows, Relaxed);
    }

    /// Now and then asks for one of the call's rows, picked by any number that it is given.
    pub fn sample<'a>(&self, pick: impl FnOnce(usize) -> Option<&'a Bytes>) {
        let call = self.calls.fetch_add(1, Relaxed);
        if call.is_multiple_of(CALLS_PER_SAMPLE)
            && let Some(row) = pick((call / CALLS_PER_SAMPLE + 1) as usize * 7919)
        {
            let mut samples = self.samples.lock();
            samples.push_back(Bytes::copy_from_slice(row));
            if samples.len() > SAMPLES {
                samples.pop_front();
            }
        }
    }

    /// Some of the samples since this was last called; or the latest, if there have been none.
    fn fresh_samples(&self) -> Vec<Bytes> {
        let calls = self.calls.load(Relaxed);
        let fresh = (calls - self.reported_calls.swap(calls, Relaxed)) / CALLS_PER_SAMPLE;
        let start = |row: &Bytes| row.slice(..row.len().min(REPORTED_KEY_BYTES));
        self.samples
            .lock()
            .iter()
            .rev()
            .take((fresh as usize).clamp(1, REPORTED_SAMPLES))
            .map(start)
            .collect()
    }

    /// A row that would have halved the older calls, if it divides the newer ones too. None does
    /// when one row is hot, or when a load walks through the keys in order.
    pub fn middle_row(&self) -> Option<Bytes> {
        let mut samples = Vec::from(self.samples.lock().clone());
        let (older, newer) = samples.split_at_mut_checked(SAMPLES / 2)?;
        let middle = older.select_nth_unstable(SAMPLES / 4).1;
        let below = newer.iter().filter(|row| *row < middle).count();
        (below.min(newer.len() - below) >= SAMPLES / 10).then(|| middle.clone())
    }
}

impl Session {
    /// An idle server reports nothing.
    pub async fn report_forever(self: Arc<Self>) {
        let mut since = Instant::now();
        loop {
            sleep(REPORT_INTERVAL).await;
            let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
            let mut loads = Vec::new();
            for hosted in self.tablets() {
                let rows = hosted.activity.unreported_rows.swap(0, Relaxed);
                let memtable_bytes = hosted.tablet.backlog().bytes as u64;
                let reported =
                    hosted.activity.reported_memtable_bytes.swap(memtable_bytes, Relaxed);
                if rows > 0 || reported != memtable_bytes {
                    let (tablet, rows_per_second) =
                        (hosted.tablet.meta().id, rows as f64 / seconds);
                    let samples =
                        if rows > 0 { hosted.activity.fresh_samples() } else { Vec::new() };
                    loads.push(TabletLoad {
                        table: hosted.table,
                        rows,
                        samples,
                        tablet,
                        rows_per_second,
                        memtable_bytes,
                    });
                }
            }
            if !loads.is_empty() {
                let send = |mut master: MasterClient| {
                    let loads = loads.clone();
                    async move { master.report(loads).await }
                };
                // The next report will do as well.
                timeout(REPORT_INTERVAL, self.master.call(Repeat::Harmless, Duration::ZERO, send))
                    .await
                    .ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn middle_after(row_of_call: impl Fn(u32) -> u32) -> Option<u32> {
        let activity = Activity::default();
        for call in 0..5000 {
            let row = Bytes::copy_from_slice(&row_of_call(call).to_be_bytes());
            activity.sample(|_| Some(&row));
        }
        activity.middle_row().map(|row| u32::from_be_bytes(row[..].try_into().unwrap()))
    }

    #[test]
    fn only_a_load_that_a_split_would_share_has_a_middle() {
        assert!((400..600).contains(&middle_after(|call| call * 613 % 1009).unwrap()));
        assert_eq!(middle_after(|call| call), None);
        assert_eq!(middle_after(|_| 7), None);
    }
}
