//! `ListHotTablets`, from the master's samples of recent calls.

use std::collections::BTreeMap;
use std::ops::Range;

use ostraca_manifest::{TableEntry, TabletMeta};
use ostraca_model::Result;
use ostraca_model::text::escaped;
use ostraca_proto::admin::{
    HotTablet, ListHotTabletsRequest, ListHotTabletsResponse, micros, timestamp,
};
use ostraca_proto::control::HEAT_STEP_MICROS;

use super::paging::page_by_position;
use super::records::split_child;
use crate::Gateway;

/// A tablet is hot if it has had this share of its server's rows, at this rate or more.
const HOT_PERCENT: f64 = 10.0;
const HOT_ROWS_PER_SECOND: f64 = 10.0;

/// A tablet's part of the samples.
struct Seen<'a> {
    entry: &'a TableEntry,
    tablet: &'a TabletMeta,
    rows: f64,
    time: Range<i64>,
}

impl Gateway {
    pub(crate) async fn hot_tablets(
        &self,
        request: ListHotTabletsRequest,
    ) -> Result<ListHotTabletsResponse> {
        let (instance, _) = split_child(&request.parent, "clusters")?;
        let from = request.start_time.map_or(0, micros);
        let until = request.end_time.map_or(i64::MAX, micros);
        let (heat, manifest) = (self.heat().await?, self.locator.manifest().await?);
        let (mut by_server, mut by_tablet) = (BTreeMap::<_, f64>::new(), BTreeMap::new());
        for column in heat
            .iter()
            .filter(|column| column.micros + HEAT_STEP_MICROS > from && column.micros < until)
        {
            for (table, samples) in &column.tables {
                let Some(entry) = manifest.tables.get(table) else { continue };
                for (key, rows) in samples {
                    let tablet = entry.tablet_of(key);
                    *by_server.entry(tablet.owner).or_default() += rows;
                    let unseen =
                        Seen { entry, tablet, rows: 0.0, time: column.micros..column.micros };
                    let seen = by_tablet.entry(tablet.id).or_insert(unseen);
                    seen.rows += rows;
                    seen.time.end = column.micros + HEAT_STEP_MICROS;
                }
            }
        }
        let mut hot: Vec<_> = by_tablet.into_values().collect();
        hot.retain(|Seen { entry, tablet, rows, time }| {
            entry.table.name.instance() == instance
                && 100.0 * rows >= HOT_PERCENT * by_server[&tablet.owner]
                && rows * 1e6 >= HOT_ROWS_PER_SECOND * (time.end - time.start) as f64
        });
        hot.sort_by(|a, b| b.rows.total_cmp(&a.rows));
        let describe = |Seen { entry, tablet, rows, time }| HotTablet {
            name: format!("{}/hotTablets/{}", request.parent, tablet.id),
            table_name: entry.table.name.to_string(),
            start_time: Some(timestamp(time.start)),
            end_time: Some(timestamp(time.end)),
            start_key: escaped(&tablet.range.start),
            end_key: escaped(tablet.range.end.as_deref().unwrap_or_default()),
            node_cpu_usage_percent: (100.0 * rows / by_server[&tablet.owner]) as f32,
        };
        let hot = hot.into_iter().map(describe).collect();
        let (hot_tablets, next_page_token) =
            page_by_position(hot, request.page_size, &request.page_token)?;
        Ok(ListHotTabletsResponse { hot_tablets, next_page_token })
    }
}
