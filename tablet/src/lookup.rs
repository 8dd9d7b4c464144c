//! Finds single cells of one row, for writes that depend on what is there.

use std::cmp::Reverse;

use ostraca_model::filter::Skip;
use ostraca_model::{Family, Key, KeyBuf, Kind, Result, RowRange};

use crate::merge::Merge;
use crate::resolver::{Resolver, Verdict, advance};

pub struct Lookup<'a> {
    merge: Merge<'a>,
    resolver: Resolver<'a>,
}

impl<'a> Lookup<'a> {
    pub async fn open(
        mut merge: Merge<'a>,
        mut resolver: Resolver<'a>,
        row: &[u8],
    ) -> Result<Self> {
        merge.open(&RowRange::single(row.to_vec().into())).await?;
        merge.mark(row);
        resolver.start_row(row);
        Ok(Self { merge, resolver })
    }

    /// The column's cell at `timestamp`, or its newest for `None`, as (timestamp, value).
    pub async fn find(
        &mut self,
        family: &Family,
        qualifier: &[u8],
        timestamp: Option<i64>,
    ) -> Result<Option<(i64, Vec<u8>)>> {
        let Self { merge, resolver } = self;
        let (row, column) = (resolver.row().to_vec(), family.column(qualifier));
        let prefix = &column[..column.len() - qualifier.len()];
        let mut target = KeyBuf::default();
        merge.rewind(&row).await?;
        resolver.restart_row();

        // Only the latest visible tombstone of the row, and of the family, matters.
        for (start, kind) in [(&[][..], Kind::DeleteRow), (prefix, Kind::DeleteFamily)] {
            merge.skip_to(Key::column_start(&row, start)).await?;
            if let Some(entry) =
                merge.entry().filter(|e| (e.key.column, e.key.kind) == (start, kind))
            {
                resolver.judge(entry);
            }
        }
        merge.skip_to(Key::column_start(&row, &column)).await?;
        while let Some(entry) = merge.entry().filter(|entry| entry.key.column == column) {
            let found = entry.key.timestamp;
            let skip = match (resolver.judge(entry), timestamp) {
                (Verdict::Cell(_), Some(wanted)) if found > wanted => {
                    resolver.allow(Skip::ToTimestamp(Reverse(wanted)))
                }
                (Verdict::Cell(_), Some(wanted)) if found < wanted => break,
                (Verdict::Cell(_), _) => return Ok(Some((found, entry.value.to_vec()))),
                (Verdict::Tombstone(_), _) => Skip::Nothing,
                (Verdict::Hidden(skip), _) => skip,
            };
            advance!(merge, resolver, skip, target);
        }
        Ok(None)
    }
}
