//! `/api/heat`: a table's rows a second, by band of keys and by time.
//!
//! The bands hold about equal amounts of data, whatever the load. So a hot spot is a bright line.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use bytes::Bytes;
use ostraca_batch::request::Scan;
use ostraca_manifest::TableEntry;
use ostraca_model::text::escaped;
use ostraca_model::{Result, TableId};
use ostraca_proto::control::HEAT_STEP_MICROS;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Console, Refusal, Shared};

const BANDS: usize = 48;
/// Finding bands can take a read of each index.
const BANDS_LIFE: Duration = Duration::from_mins(1);

/// Those that were last found from indexes.
pub type Bands = Mutex<Option<(TableId, Instant, BTreeSet<Bytes>)>>;

#[derive(Deserialize)]
pub struct Parameters {
    table: String,
}

pub async fn show(
    State(console): Shared,
    Query(Parameters { table }): Query<Parameters>,
) -> Result<Json<Value>, Refusal> {
    let (_, entry) = console.gateway.locator.entry(&table).await?;
    let heat = console.gateway.heat().await?;
    let columns: Vec<_> = heat
        .iter()
        .filter_map(|column| Some((column.micros, column.tables.get(&entry.table.id)?)))
        .collect();
    let mut starts = console.landmarks(&entry).await?;
    if starts.len() < BANDS / 4 {
        // With next to nothing in files, the keys that were seen are the only guide.
        starts.extend(columns.iter().flat_map(|(_, samples)| *samples).map(|(key, _)| key.clone()));
    }
    starts.insert(Bytes::new());
    let starts: Vec<_> = starts.iter().step_by(starts.len().div_ceil(BANDS * 4 / 3)).collect();

    let (now, first) =
        (console.gateway.runtime.now_micros(), columns.first().map_or(i64::MAX, |column| column.0));
    let until = columns.last().map_or(0, |column| column.0).max(now - HEAT_STEP_MICROS);
    let times: Vec<i64> = (first..=until).step_by(HEAT_STEP_MICROS as usize).collect();
    let mut rates = vec![vec![0.0; starts.len()]; times.len()];
    for (micros, samples) in columns {
        for (key, rows) in samples {
            let band = starts.partition_point(|start| *start <= key) - 1;
            rates[((micros - first) / HEAT_STEP_MICROS) as usize][band] +=
                rows * 1e6 / HEAT_STEP_MICROS as f64;
        }
    }
    let keys: Vec<_> = starts.iter().map(|key| escaped(key)).collect();
    Ok(Json(
        json!({ "keys": keys, "step_micros": HEAT_STEP_MICROS, "times": times, "rates": rates }),
    ))
}

impl Console {
    /// Keys with about equal amounts of data between them.
    async fn landmarks(&self, entry: &TableEntry) -> Result<BTreeSet<Bytes>> {
        let files = entry.tablets.iter().flat_map(|tablet| tablet.files());
        let edges: BTreeSet<_> = files.map(|file| file.first_row.clone()).collect();
        if edges.len() >= 2 * BANDS || edges.is_empty() {
            return Ok(edges);
        }
        let is_current = |(table, since, _): &(_, Instant, _)| {
            *table == entry.table.id && since.elapsed() < BANDS_LIFE
        };
        if let Some((_, _, known)) = self.bands.lock().clone().filter(is_current) {
            return Ok(known);
        }
        let scan = Scan { splits: (BANDS as u32).try_into().ok(), ..Scan::default() };
        let splits = self.gateway.jobs.plan(entry, &scan).await?.splits.into_iter();
        // A split starts just after a row, which makes a better label.
        let row = |start: Bytes| start.slice(..start.len() - usize::from(start.ends_with(&[0])));
        let starts: BTreeSet<_> =
            splits.filter_map(|split| Some(row(split.ranges?.pop()?.start.0))).collect();
        *self.bands.lock() = Some((entry.table.id, Instant::now(), starts.clone()));
        Ok(starts)
    }
}
