//! Reads and writes of one table.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use ostraca_model::{Error, ErrorKind, Result, Row};
use ostraca_proto::data::{
    CheckAndMutateRowRequest, ChunkDecoder, Dialect, Encoded, MutateRowRequest, MutateRowsEntry,
    MutateRowsRequest, Mutation, ReadModifyWriteRowRequest, ReadModifyWriteRule, ReadRowsRequest,
    RowFilter,
};
use ostraca_proto::{answered, from_status};
use ostraca_runtime::unstalled;

use crate::routing::{Reader, Routed};
use crate::{Cell, Client, Filter, Query, mutations};

/// A cheap handle on a table. Get one from [`Client::table`].
#[derive(Clone)]
pub struct Table {
    pub(crate) client: Client,
    pub(crate) name: Arc<str>,
}

impl Table {
    /// `projects/PROJECT/instances/INSTANCE/tables/ID`.
    pub fn name(&self) -> String {
        self.name.to_string()
    }

    /// `None` if calls are to go through the endpoint.
    async fn route(&self) -> Result<Option<Routed>> {
        let client = &self.client.0;
        if client.through_gateway.load(Relaxed) {
            return Ok(None);
        }
        match client.router.route(&self.name, client.hold).await {
            Err(error) if *error.kind() == ErrorKind::Unimplemented => {
                client.through_gateway.store(true, Relaxed);
                Ok(None)
            }
            routed => routed.map(Some),
        }
    }

    /// Every cell of one row, or `None` if it has none.
    pub async fn get(&self, row: impl Into<Bytes>) -> Result<Option<Row>> {
        Ok(self.read(Query::keys([row])).await?.pop())
    }

    /// The newest cell of a column.
    pub async fn latest(
        &self,
        row: impl Into<Bytes>,
        family: &str,
        qualifier: impl Into<Bytes>,
    ) -> Result<Option<Cell>> {
        self.first_cell(row.into(), Filter::new().column(family, qualifier)).await
    }

    /// The cell with exactly this timestamp.
    pub async fn cell_at(
        &self,
        row: impl Into<Bytes>,
        family: &str,
        qualifier: impl Into<Bytes>,
        timestamp_micros: i64,
    ) -> Result<Option<Cell>> {
        let cell = self.cell_as_of(row, family, qualifier, timestamp_micros).await?;
        Ok(cell.filter(|cell| cell.timestamp == timestamp_micros))
    }

    /// The newest cell whose timestamp is no later than this.
    pub async fn cell_as_of(
        &self,
        row: impl Into<Bytes>,
        family: &str,
        qualifier: impl Into<Bytes>,
        timestamp_micros: i64,
    ) -> Result<Option<Cell>> {
        self.first_cell(
            row.into(),
            Filter::new().column(family, qualifier).timestamps(..=timestamp_micros),
        )
        .await
    }

    async fn first_cell(&self, row: Bytes, filter: Filter) -> Result<Option<Cell>> {
        let mut rows = self.read(Query::keys([row]).filter(filter.first_cells(1))).await?;
        Ok(rows.pop().and_then(|mut row| row.cells.pop()))
    }

    /// All the rows that a query finds. For many, [`Self::scan`] needs less memory.
    pub async fn read(&self, query: Query) -> Result<Vec<Row>> {
        let (mut decoder, mut rows) = (ChunkDecoder::default(), Vec::new());
        let mut messages = self.messages(query).await?;
        while let Some(message) = messages.try_next().await? {
            rows.append(&mut decoder.decode(message)?);
        }
        decoder.finish().map(|()| rows)
    }

    /// Yields each row once, in order, as the caller takes them. It resumes by itself when a
    /// server fails. A row is read at one instant; the scan as a whole is not.
    pub fn scan(&self, query: Query) -> impl Stream<Item = Result<Row>> + Send + Unpin + use<> {
        self.scan_batches(query).map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten()
    }

    /// Like [`Self::scan`], with the rows grouped as they arrive.
    pub fn scan_batches(
        &self,
        query: Query,
    ) -> impl Stream<Item = Result<Vec<Row>>> + Send + Unpin + use<> {
        let table = self.clone();
        let messages = stream::once(unstalled(async move { table.messages(query).await }))
            .try_flatten()
            .boxed();
        let next = |(mut messages, mut decoder): (BoxStream<'static, _>, ChunkDecoder)| async move {
            match messages.try_next().await? {
                Some(message) => Ok(Some((decoder.decode(message)?, (messages, decoder)))),
                None => decoder.finish().map(|()| None),
            }
        };
        stream::try_unfold((messages, ChunkDecoder::default()), next).boxed()
    }

    async fn messages(&self, query: Query) -> Result<BoxStream<'static, Result<Encoded>>> {
        let Some(request) = query.into_request() else { return Ok(stream::empty().boxed()) };
        let Some(routed) = self.route().await? else {
            return self
                .client
                .read_rows(ReadRowsRequest { table_name: self.name(), ..request })
                .await;
        };
        let mut reader = routed.read(request, Dialect::WholeRows)?;
        let first = reader.next().await?;
        let next = |mut reader: Reader| {
            unstalled(async move { Ok(reader.next().await?.map(|page| (page, reader))) })
        };
        let rest = (!reader.is_finished()).then(|| stream::try_unfold(reader, next));
        let pages = stream::iter(first.map(Ok)).chain(stream::iter(rest).flatten());
        Ok(pages
            .map_ok(|page| stream::iter(page.messages).map(Encoded).map(Ok))
            .try_flatten()
            .boxed())
    }

    /// Applies the mutations to one row, in order and all or none.
    pub async fn mutate(&self, row: impl Into<Bytes>, mutations: Vec<Mutation>) -> Result<()> {
        let entry = mutations::entry(row, mutations);
        if let Some(routed) = self.route().await? {
            return routed.mutate_row(&Arc::new(vec![entry])).await;
        }
        let MutateRowsEntry { row_key, mutations, .. } = entry;
        let request =
            MutateRowRequest { table_name: self.name(), row_key, mutations, ..Default::default() };
        let request = self.client.request(request, |request| &request.table_name);
        self.client.data().mutate_row(request).await.map(drop).map_err(from_status)
    }

    /// Writes many rows, each atomically. After an error, which is the first row's to fail,
    /// others may have been written.
    pub async fn mutate_rows(&self, entries: Vec<MutateRowsEntry>) -> Result<()> {
        self.try_mutate_rows(entries)
            .await?
            .into_iter()
            .next()
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Like [`Self::mutate_rows`], but returns the position and error of each row that failed.
    pub async fn try_mutate_rows(
        &self,
        entries: Vec<MutateRowsEntry>,
    ) -> Result<Vec<(usize, Error)>> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        match self.route().await? {
            Some(routed) => routed.mutate_rows(&Arc::new(entries)).await,
            None => {
                self.client
                    .mutate_rows(MutateRowsRequest {
                        table_name: self.name(),
                        entries,
                        ..Default::default()
                    })
                    .await
            }
        }
    }

    /// Applies one list of mutations or the other, by whether `predicate` passes any cell of the
    /// row. Returns whether it did.
    pub async fn check_and_mutate(
        &self,
        row: impl Into<Bytes>,
        predicate: impl Into<RowFilter>,
        true_mutations: Vec<Mutation>,
        false_mutations: Vec<Mutation>,
    ) -> Result<bool> {
        let (row_key, predicate_filter) = (row.into(), Some(predicate.into()));
        let request = CheckAndMutateRowRequest {
            row_key,
            predicate_filter,
            true_mutations,
            false_mutations,
            ..Default::default()
        };
        if let Some(routed) = self.route().await? {
            return routed.check_and_mutate(request).await;
        }
        let request = CheckAndMutateRowRequest { table_name: self.name(), ..request };
        let request = self.client.request(request, |request| &request.table_name);
        Ok(answered(self.client.data().check_and_mutate_row(request).await)?.predicate_matched)
    }

    /// Adds to a counter, which is a 64-bit big-endian cell, and returns its new value.
    pub async fn increment(
        &self,
        row: impl Into<Bytes>,
        family: &str,
        qualifier: impl Into<Bytes>,
        amount: i64,
    ) -> Result<i64> {
        let values =
            self.modify(row, vec![mutations::increment(family, qualifier, amount)]).await?;
        let counter =
            values.first().and_then(|value| value[..].try_into().ok()).map(i64::from_be_bytes);
        counter
            .ok_or_else(|| Error::new(ErrorKind::Internal, "the server did not return the counter"))
    }

    /// Applies increments and appends to one row. Returns the new value of each column that a
    /// rule touched, in row order.
    pub async fn modify(
        &self,
        row: impl Into<Bytes>,
        rules: Vec<ReadModifyWriteRule>,
    ) -> Result<Vec<Bytes>> {
        let request =
            ReadModifyWriteRowRequest { row_key: row.into(), rules, ..Default::default() };
        let response = match self.route().await? {
            Some(routed) => routed.modify(request).await?,
            None => {
                let request = ReadModifyWriteRowRequest { table_name: self.name(), ..request };
                let request = self.client.request(request, |request| &request.table_name);
                answered(self.client.data().read_modify_write_row(request).await)?
            }
        };
        let columns =
            response.row.into_iter().flat_map(|row| row.families).flat_map(|family| family.columns);
        Ok(columns.flat_map(|column| column.cells).map(|cell| cell.value).collect())
    }
}
