//! `ListHotTablets`, from the master's samples of recent calls.

use std::collections::BTreeMap;

use ostraca_model::text::escaped;
use ostraca_model::{Result, RowRange};
use ostraca_proto::Repeat;
use ostraca_proto::admin::{
    HotTablet, ListHotTabletsRequest, ListHotTabletsResponse, micros, timestamp,
};
use ostraca_proto::control::{HEAT_STEP_MICROS, Heat};

use crate::Gateway;
use crate::paging::page;
use crate::records::split_child;

/// A tablet is hot if it has had this share of its server's rows, at this rate or more.
const HOT_PERCENT: f64 = 10.0;
const HOT_ROWS_PER_SECOND: f64 = 10.0;

impl Gateway {
    pub(crate) async fn heat(&self) -> Result<Heat> {
        self.ask_master(Repeat::Harmless, (), async |mut master, ()| master.get_heat(()).await)
            .await
    }

    pub(crate) async fn hot_tablets(
        &self,
        request: ListHotTabletsRequest,
    ) -> Result<ListHotTabletsResponse> {
        let (instance, _) = split_child(&request.parent, "clusters")?;
        let (from, until) =
            (request.start_time.map_or(0, micros), request.end_time.map_or(i64::MAX, micros));
        let (heat, manifest) = (self.heat().await?, self.locator.manifest().await?);
        let (mut by_server, mut by_tablet) = (BTreeMap::<_, f64>::new(), BTreeMap::new());
        for column in heat
            .iter()
            .filter(|column| column.micros + HEAT_STEP_MICROS > from && column.micros < until)
        {
            for (table, samples) in &column.tables {
                let Some(entry) = manifest.tables.get(table) else { continue };
                for (key, rows) in samples {
                    let tablet = &entry.within(&RowRange::single(key.clone()))[0];
                    *by_server.entry(tablet.owner).or_default() += rows;
                    let seen = by_tablet.entry(tablet.id).or_insert((
                        entry,
                        tablet,
                        0.0,
                        column.micros..0,
                    ));
                    (seen.2, seen.3.end) = (seen.2 + rows, column.micros + HEAT_STEP_MICROS);
                }
            }
        }
        let mut hot: Vec<_> = by_tablet.into_values().collect();
        hot.retain(|(entry, tablet, rows, time)| {
            entry.table.name.instance() == instance
                && 100.0 * rows >= HOT_PERCENT * by_server[&tablet.owner]
                && rows * 1e6 >= HOT_ROWS_PER_SECOND * (time.end - time.start) as f64
        });
        hot.sort_by(|a, b| b.2.total_cmp(&a.2));
        let numbered = hot.into_iter().enumerate().map(|(index, (entry, tablet, rows, time))| {
            let hot = HotTablet {
                name: format!("{}/hotTablets/{}", request.parent, tablet.id),
                table_name: entry.table.name.to_string(),
                start_time: Some(timestamp(time.start)),
                end_time: Some(timestamp(time.end)),
                start_key: escaped(&tablet.range.start),
                end_key: escaped(tablet.range.end.as_deref().unwrap_or_default()),
                node_cpu_usage_percent: (100.0 * rows / by_server[&tablet.owner]) as f32,
            };
            (format!("{index:08}"), hot)
        });
        let (hot, next_page_token) =
            page(numbered.collect(), |(index, _)| index, request.page_size, &request.page_token)?;
        Ok(ListHotTabletsResponse {
            hot_tablets: hot.into_iter().map(|(_, hot)| hot).collect(),
            next_page_token,
        })
    }
}
