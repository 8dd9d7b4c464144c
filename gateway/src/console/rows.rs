//! `/api/rows`: a page of a table, read as any caller's would be.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use bytes::Bytes;
use ostraca_client::Filter;
use ostraca_model::access::Level;
use ostraca_model::text::{escaped, escaped_start, unescaped};
use ostraca_model::{OwnedCell, Row, RowRange};
use ostraca_proto::data::{ChunkDecoder, Dialect, Encoded, ReadRowsRequest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Refusal, Shared};
use crate::access::{SharedCaller, restrict};

const MOST_ROWS: usize = 100;
const CELLS_PER_ROW: usize = 50;
const SHOWN_BYTES: usize = 1000;
const HOLD: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct Parameters {
    table: String,
    #[serde(default)]
    prefix: String,
    #[serde(default)]
    start: String,
    limit: Option<usize>,
}

pub async fn show(
    State(console): Shared,
    Extension(caller): Extension<SharedCaller>,
    Query(Parameters { table, prefix, start, limit }): Query<Parameters>,
) -> Result<Json<Value>, Refusal> {
    let families = caller.families(Level::Read, &table)?;
    let bytes = |text: String| unescaped(text.as_bytes()).map(Bytes::from);
    let range =
        RowRange::prefix(bytes(prefix)?).intersect(&RowRange { start: bytes(start)?, end: None });
    let (limit, mut rows) = (limit.unwrap_or(MOST_ROWS).clamp(1, MOST_ROWS), Vec::new());
    let _turn = console.browsing.lock().await;
    let routed = console.gateway.router.route(&table, HOLD).await?;
    if let Some(request) =
        ostraca_client::Query::range(range.clone()).into_request().filter(|_| !range.is_empty())
    {
        let filter =
            restrict(Some(Filter::new().first_cells(CELLS_PER_ROW as i32 + 1).into()), &families);
        let request = ReadRowsRequest { filter, rows_limit: limit as i64 + 1, ..request };
        let (mut reader, mut decoder) =
            (routed.read(request, Dialect::WholeRows)?, ChunkDecoder::default());
        while let Some(page) = reader.next().await? {
            for message in page.messages {
                rows.extend(decoder.decode(Encoded(message))?.iter().map(row_json));
            }
        }
    }
    let next = rows.get(limit).map(|row| row["key"].clone());
    rows.truncate(limit);
    Ok(Json(json!({ "rows": rows, "next": next })))
}

fn row_json(row: &Row) -> Value {
    let start_of = |bytes: &[u8]| escaped_start(bytes, SHOWN_BYTES);
    let cell = |cell: &OwnedCell| {
        json!({
            "family": cell.family,
            "qualifier": start_of(&cell.qualifier),
            "timestamp_micros": cell.timestamp,
            "value": start_of(&cell.value),
            "value_bytes": cell.value.len(),
        })
    };
    let cells: Value = row.cells.iter().take(CELLS_PER_ROW).map(cell).collect();
    json!({ "key": escaped(&row.key), "cells": cells, "has_more_cells": row.cells.len() > CELLS_PER_ROW })
}
