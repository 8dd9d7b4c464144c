//! Reads and writes of one table.

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use ostraca_model::{Error, ErrorKind, Result, Row, RowRange};
use ostraca_proto::admin::DropRowRangeRequest;
use ostraca_proto::admin::drop_row_range_request::Target;
use ostraca_proto::data::row_range::{EndKey, StartKey};
use ostraca_proto::data::{
    self, CheckAndMutateRowRequest, ChunkDecoder, MutateRowRequest, MutateRowsEntry,
    MutateRowsRequest, Mutation, ReadModifyWriteRowRequest, ReadModifyWriteRule, ReadRowsRequest,
    RowFilter,
};
use ostraca_proto::from_status;
use ostraca_proto::v1::{CompactRequest, TableRequest};
use tonic::Status;

use crate::Client;

#[derive(Clone)]
pub struct Table {
    client: Client,
    name: String,
}

/// What to read. The default is every cell of the table.
#[derive(Clone, Default)]
pub struct Query(pub ReadRowsRequest);

impl Query {
    pub fn keys(keys: impl IntoIterator<Item: Into<Bytes>>) -> Self {
        let rows = data::RowSet {
            row_keys: keys.into_iter().map(Into::into).collect(),
            row_ranges: Vec::new(),
        };
        Self(ReadRowsRequest { rows: Some(rows), ..Default::default() })
    }

    pub fn range(range: RowRange) -> Self {
        let range = data::RowRange {
            start_key: Some(StartKey::StartKeyClosed(range.start)),
            end_key: range.end.map(EndKey::EndKeyOpen),
        };
        let rows = data::RowSet { row_keys: Vec::new(), row_ranges: vec![range] };
        Self(ReadRowsRequest { rows: Some(rows), ..Default::default() })
    }

    #[must_use]
    pub fn filter(self, filter: RowFilter) -> Self {
        Self(ReadRowsRequest { filter: Some(filter), ..self.0 })
    }

    /// 0 is no limit.
    #[must_use]
    pub fn limit(self, rows_limit: i64) -> Self {
        Self(ReadRowsRequest { rows_limit, ..self.0 })
    }

    #[must_use]
    pub fn reversed(self, reversed: bool) -> Self {
        Self(ReadRowsRequest { reversed, ..self.0 })
    }
}

impl Table {
    pub(crate) fn new(client: Client, name: String) -> Self {
        Self { client, name }
    }

    pub fn name(&self) -> String {
        self.name.clone()
    }

    /// Yields rows a message at a time, as the caller takes them.
    pub async fn stream(
        &self,
        query: Query,
    ) -> Result<impl Stream<Item = Result<Vec<Row>>> + Unpin + use<>> {
        let request = ReadRowsRequest { table_name: self.name(), ..query.0 };
        let messages =
            self.client.data().read_rows(request).await.map_err(from_status)?.into_inner();
        let state = (messages, ChunkDecoder::default());
        Ok(Box::pin(stream::try_unfold(state, |(mut messages, mut decoder)| async move {
            match messages.message().await.map_err(from_status)? {
                Some(message) => Ok(Some((decoder.decode(message)?, (messages, decoder)))),
                None => decoder.finish().map(|()| None),
            }
        })))
    }

    pub async fn read(&self, query: Query) -> Result<Vec<Row>> {
        self.stream(query).await?.try_concat().await
    }

    pub async fn mutate(&self, row_key: impl Into<Bytes>, mutations: Vec<Mutation>) -> Result<()> {
        let request = MutateRowRequest {
            table_name: self.name(),
            row_key: row_key.into(),
            mutations,
            ..Default::default()
        };
        self.client.data().mutate_row(request).await.map(drop).map_err(from_status)
    }

    /// Each row is atomic by itself. After an error, which is the first row's to fail, others
    /// may have been written.
    pub async fn mutate_rows(&self, entries: Vec<MutateRowsEntry>) -> Result<()> {
        let mut unanswered = entries.len();
        let request = MutateRowsRequest { table_name: self.name(), entries, ..Default::default() };
        let mut messages =
            self.client.data().mutate_rows(request).await.map_err(from_status)?.into_inner();
        while let Some(message) = messages.message().await.map_err(from_status)? {
            unanswered = unanswered.saturating_sub(message.entries.len());
            let mut statuses = message.entries.into_iter().filter_map(|entry| entry.status);
            if let Some(failed) = statuses.find(|status| status.code != 0) {
                return Err(from_status(Status::new(failed.code.into(), failed.message)));
            }
        }
        match unanswered {
            0 => Ok(()),
            _ => {
                Err(Error::new(ErrorKind::Unknown, format!("{unanswered} rows were not answered")))
            }
        }
    }

    /// Returns whether the predicate matched.
    pub async fn check_and_mutate(
        &self,
        row_key: impl Into<Bytes>,
        predicate: RowFilter,
        true_mutations: Vec<Mutation>,
        false_mutations: Vec<Mutation>,
    ) -> Result<bool> {
        let request = CheckAndMutateRowRequest {
            table_name: self.name(),
            row_key: row_key.into(),
            predicate_filter: Some(predicate),
            true_mutations,
            false_mutations,
            ..Default::default()
        };
        Ok(self
            .client
            .data()
            .check_and_mutate_row(request)
            .await
            .map_err(from_status)?
            .get_ref()
            .predicate_matched)
    }

    /// Returns the new value of each column that a rule touched, in row order.
    pub async fn modify(
        &self,
        row_key: impl Into<Bytes>,
        rules: Vec<ReadModifyWriteRule>,
    ) -> Result<Vec<Bytes>> {
        let request = ReadModifyWriteRowRequest {
            table_name: self.name(),
            row_key: row_key.into(),
            rules,
            ..Default::default()
        };
        let row = self
            .client
            .data()
            .read_modify_write_row(request)
            .await
            .map_err(from_status)?
            .into_inner()
            .row;
        let columns =
            row.into_iter().flat_map(|row| row.families).flat_map(|family| family.columns);
        Ok(columns.flat_map(|column| column.cells).map(|cell| cell.value).collect())
    }

    /// Deletes the rows whose keys start with `prefix`, or all rows for `None`.
    pub async fn drop_rows(&self, prefix: Option<Bytes>) -> Result<()> {
        let target =
            Some(prefix.map_or(Target::DeleteAllDataFromTable(true), Target::RowKeyPrefix));
        let request = DropRowRangeRequest { name: self.name(), target };
        self.client.table_admin().drop_row_range(request).await.map(drop).map_err(from_status)
    }

    pub async fn flush(&self) -> Result<()> {
        self.client
            .admin()
            .flush(TableRequest { table: self.name() })
            .await
            .map(drop)
            .map_err(from_status)
    }

    pub async fn compact(&self, major: bool) -> Result<()> {
        let request = CompactRequest { table: self.name(), major };
        self.client.admin().compact(request).await.map(drop).map_err(from_status)
    }
}
