//! Calls of the Bigtable API, each sent once to the endpoint.

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use ostraca_model::{Error, Result, limits};
use ostraca_proto::data::bigtable_client::BigtableClient;
use ostraca_proto::data::{Encoded, MutateRowsRequest, ReadRowsRequest};
use ostraca_proto::{Channel, answered, from_status, routed};
use tonic::{Request, Status};

use crate::Client;

impl Client {
    /// All of Bigtable's data API, through the endpoint.
    pub fn data(&self) -> BigtableClient<Channel> {
        BigtableClient::new(self.channel()).max_decoding_message_size(2 * limits::ROW_READ_BYTES)
    }

    /// An endpoint with TLS may be Cloud Bigtable.
    pub(crate) fn request<T>(&self, message: T, table: fn(&T) -> &String) -> Request<T> {
        match self.0.is_encrypted {
            true => routed("table_name", &table(&message).clone(), message),
            false => Request::new(message),
        }
    }

    pub(crate) async fn read_rows(
        &self,
        request: ReadRowsRequest,
    ) -> Result<BoxStream<'static, Result<Encoded>>> {
        let messages = self
            .data()
            .read_rows(self.request(request, |request| &request.table_name))
            .await
            .map_err(from_status)?;
        Ok(messages.into_inner().map_err(from_status).boxed())
    }

    pub(crate) async fn mutate_rows(
        &self,
        request: MutateRowsRequest,
    ) -> Result<Vec<(usize, Error)>> {
        let (mut unanswered, mut failures) = (request.entries.len(), Vec::new());
        let mut messages = answered(
            self.data().mutate_rows(self.request(request, |request| &request.table_name)).await,
        )?;
        while let Some(message) = messages.message().await.map_err(from_status)? {
            unanswered = unanswered.saturating_sub(message.entries.len());
            for entry in message.entries {
                if let Some(failed) = entry.status.filter(|status| status.code != 0) {
                    failures.push((
                        entry.index as usize,
                        from_status(Status::new(failed.code.into(), failed.message)),
                    ));
                }
            }
        }
        match unanswered {
            0 => Ok(failures),
            _ => Err(Error::unknown(format!("{unanswered} rows were not answered"))),
        }
    }
}
