//! Reading one cell should cost about the same however much lies around it.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use ostraca_client::{Filter, Query, Table, mutations};
use ostraca_proto::data::MutateRowsEntry;

use crate::driver::{self, FAMILY, Shape, drive, key};
use crate::markdown;
use crate::server::Ostraca;

const MILLION: u64 = 1_000_000;

pub async fn run(ostraca: Ostraca) -> Result<()> {
    let server = ostraca.start(false)?;
    let mut lines = vec![
        vec!["one column of a wide row".to_owned()],
        vec!["newest version of a cell".to_owned()],
        vec!["first row after deleted rows".to_owned()],
    ];
    for size in [10, MILLION] {
        let create = async |name| {
            driver::create(&server.client, &format!("{name}-{size}"), Vec::new()).await
        };
        let cell = |row, column, version: u64| {
            mutations::entry(
                key(row),
                vec![mutations::set(
                    FAMILY,
                    key(column),
                    version as i64 * 1000,
                    key(row + column + version),
                )],
            )
        };
        let wide = create("wide").await?;
        write(&wide, 0..size, |n| cell(0, n, 0)).await?;
        let one_column = Query::keys([key(0)]).filter(Filter::new().column(FAMILY, key(size / 2)));
        lines[0].extend(time(&wide, one_column, size / 2).await?);

        let deep = create("deep").await?;
        write(&deep, 0..size, |n| cell(0, 0, n)).await?;
        lines[1].extend(
            time(&deep, Query::keys([key(0)]).filter(Filter::new().latest(1)), size - 1).await?,
        );

        let emptied = create("emptied").await?;
        write(&emptied, 0..size + 1, |n| cell(n, 0, 0)).await?;
        write(&emptied, 0..size, |n| mutations::entry(key(n), vec![mutations::delete_row()]))
            .await?;
        lines[2].extend(time(&emptied, Query::default().limit(1), size).await?);
    }
    let header = [
        "Median ms to read",
        "10, as written",
        "10, compacted",
        "1,000,000, as written",
        "1,000,000, compacted",
    ];
    print!("{}", markdown(&header, lines));
    Ok(())
}

async fn write(
    table: &Table,
    numbers: Range<u64>,
    entry: impl Fn(u64) -> MutateRowsEntry,
) -> Result<()> {
    let shape = Shape::new(4, 5000);
    let call = async |part: Range<u64>| Ok(table.mutate_rows(part.map(&entry).collect()).await?);
    drive(numbers, shape, Duration::from_mins(10), call).await.map(drop)
}

/// Times the query before and after a major compaction. It must return one cell, `key(expected)`.
async fn time(table: &Table, query: Query, expected: u64) -> Result<[String; 2]> {
    let call = async |_| {
        let rows = table.read(query.clone()).await?;
        ensure!(
            rows.len() == 1 && rows[0].cells.len() == 1 && rows[0].cells[0].value == key(expected),
            "wrong cell"
        );
        Ok(())
    };
    let median = async || {
        let timing = drive(0..MILLION, Shape::new(1, 1), Duration::from_secs(1), call).await?;
        anyhow::Ok(format!("{:.2}", timing.millis_at(0.5)))
    };
    let as_written = median().await?;
    table.compact(true).await?;
    Ok([as_written, median().await?])
}
