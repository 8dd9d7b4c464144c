//! Which rows have been busy, over the last quarter of an hour. A new master starts afresh.

use std::collections::VecDeque;

use bytes::Bytes;
use ostraca_proto::control::{HEAT_STEP_MICROS, Heat, HeatColumn, TabletLoad};

const COLUMNS: usize = 180;
/// A column that is over keeps this many of its busiest tables.
const TABLES: usize = 16;
/// Of the busiest. The second has half as many, the third a third, and so on.
const SAMPLES: usize = 512;

#[derive(Default)]
pub struct History(VecDeque<HeatColumn>);

impl History {
    pub fn record(&mut self, loads: &[TabletLoad], now_micros: i64) {
        let micros = self.advance(now_micros);
        if self.0.back().is_none_or(|last| last.micros < micros) {
            self.0.back_mut().into_iter().for_each(shrink);
            self.0.push_back(HeatColumn { micros, tables: Default::default() });
        }
        let column = self.0.back_mut().expect("one was just added");
        for load in loads.iter().filter(|load| !load.samples.is_empty()) {
            let rows = load.rows as f64 / load.samples.len() as f64;
            column
                .tables
                .entry(load.table)
                .or_default()
                .extend(load.samples.iter().map(|key| (key.clone(), rows)));
        }
    }

    /// The columns that are over, oldest first.
    pub fn columns(&mut self, now_micros: i64) -> Heat {
        let current = self.advance(now_micros);
        self.0.iter().filter(|column| column.micros < current).cloned().collect()
    }

    /// Forgets what is too old. Returns when the current column began.
    fn advance(&mut self, now_micros: i64) -> i64 {
        let current = now_micros - now_micros % HEAT_STEP_MICROS;
        self.0.retain(|column| column.micros >= current - COLUMNS as i64 * HEAT_STEP_MICROS);
        current
    }
}

fn shrink(column: &mut HeatColumn) {
    let total = |samples: &[(Bytes, f64)]| samples.iter().map(|(_, rows)| rows).sum::<f64>();
    let mut tables = Vec::from_iter(std::mem::take(&mut column.tables));
    tables.sort_by_cached_key(|(_, samples)| std::cmp::Reverse(total(samples) as u64));
    for (rank, (table, mut samples)) in (1..=TABLES).zip(tables) {
        // In key order, each sample takes in the light ones after it.
        samples.sort_by(|a, b| a.0.cmp(&b.0));
        let enough = 2.0 * total(&samples) / (SAMPLES / rank) as f64;
        samples.dedup_by(|next, kept| {
            let joins = kept.0 == next.0 || kept.1 + next.1 <= enough;
            kept.1 += if joins { next.1 } else { 0.0 };
            joins
        });
        samples.shrink_to_fit();
        column.tables.insert(table, samples);
    }
}
