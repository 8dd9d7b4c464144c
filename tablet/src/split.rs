//! Where to cut a tablet in two, and what each half then holds. It reads only indexes.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::future::try_join_all;
use ostraca_manifest::TabletMeta;
use ostraca_model::{FileId, FileInfo, Result, RowRange};
use ostraca_sstable::Outline;

use crate::Tablet;

impl Tablet {
    /// The row that comes nearest to halving the files, unless they are all one row or block.
    pub async fn middle_row(&self) -> Result<Option<Bytes>> {
        let (meta, outlines) = self.outlines().await?;
        let mut bytes_by_row = BTreeMap::<Bytes, u64>::new();
        for run in &meta.runs {
            let range = run.range().intersect(&meta.range);
            let landmarks = run.files().flat_map(|file| outlines[&file.id].landmarks(&range));
            for (row, bytes) in landmarks.filter(|(row, _)| range.contains(row)) {
                *bytes_by_row.entry(row).or_default() += bytes;
            }
        }
        let (total, mut below) = (bytes_by_row.values().sum::<u64>(), 0);
        let imbalance = |(row, bytes): (Bytes, u64)| {
            below += bytes;
            (total.abs_diff(2 * (below - bytes)), row)
        };
        Ok(bytes_by_row.into_iter().map(imbalance).skip(1).min().map(|(_, row)| row))
    }

    /// The tablet's files, as two tablets of which the second starts at `key`.
    pub async fn halves(&self, key: &Bytes, is_pinned: bool) -> Result<Vec<TabletMeta>> {
        let (meta, outlines) = self.outlines().await?;
        let bytes_within = |file: &FileInfo, range: &RowRange| match range.covers(&file.span()) {
            true => file.bytes,
            false => outlines[&file.id].landmarks(range).iter().map(|(_, bytes)| bytes).sum(),
        };
        Ok(meta.split(key, is_pinned, bytes_within))
    }

    async fn outlines(&self) -> Result<(std::sync::Arc<TabletMeta>, BTreeMap<FileId, Outline>)> {
        let stored = self.latest_view().stored.clone();
        let files: Vec<_> = stored.meta.files().map(|file| self.shared.files.open(file)).collect();
        let outlines = try_join_all(files.iter().map(|file| file.outline())).await?;
        Ok((stored.meta.clone(), files.iter().map(|file| file.info.id).zip(outlines).collect()))
    }
}
