//! Reads files into one bulk load. This side parses; the server sorts, and checks against the
//! table.

mod cells;
mod delimited;
mod input;
mod json_lines;
mod lines;
mod parquet_file;
#[cfg(test)]
mod tests;

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_array::RecordBatch;
use futures::stream;
use indicatif::ProgressBar;
use ostraca_batch::ipc::Encoder;
use ostraca_batch::request::{Put, Totals};
use ostraca_proto::flight::FlightData;
use ostraca_runtime::Runtime;
use ostraca_store::OpenOptions;
use tokio::sync::mpsc;

use crate::{Flight, Format};
use cells::Cells;
use input::Input;
use lines::Lines;

const QUEUED_MESSAGES: usize = 4;

/// Takes a file's records.
type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

#[derive(Clone)]
pub struct Import {
    /// The key column and the family of the others. Without them the files hold cells, as an
    /// export's do.
    pub rows: Option<(String, String)>,
    pub timestamp_micros: Option<i64>,
    /// For files whose names do not tell.
    pub format: Option<Format>,
    /// Whether a quote in CSV or TSV is a character like any other.
    pub no_quotes: bool,
    pub replace: bool,
    pub buckets: OpenOptions,
    pub progress: ProgressBar,
}

impl Import {
    /// Each of `paths` is a file, or a folder that an export wrote.
    pub async fn run(
        self,
        flight: &Flight,
        table: String,
        paths: &[String],
        runtime: &Runtime,
    ) -> Result<Totals> {
        let inputs = input::find(paths, self.format, self.buckets, runtime).await?;
        self.progress.set_length(inputs.iter().map(|input| input.bytes).sum());
        let (put, replace) = (
            Put { table, timestamp_micros: self.timestamp_micros, ..Put::default() },
            self.replace,
        );
        let (sender, mut queue) = mpsc::channel(QUEUED_MESSAGES);
        let read = runtime.blocking(move || {
            let send = |message| {
                sender.blocking_send(Ok(message)).map_err(|_| anyhow!("the load has ended"))
            };
            let records: Result<u64> =
                inputs.iter().map(|input| self.send_file(input, &send)).sum();
            let records = records.and_then(|records| {
                ensure!(
                    records > 0 || !self.replace,
                    "there are no records; to empty the table, use `ostraca delete --all`"
                );
                Ok(records)
            });
            records.map_err(|error| sender.blocking_send(Err(error)).ok()).unwrap_or(0)
        });
        let messages = stream::poll_fn(move |context| queue.poll_recv(context));
        let (totals, records) =
            tokio::try_join!(flight.load(put, replace, messages), async { Ok(read.await) })?;
        Ok(Totals { records, ..totals })
    }

    /// Returns how many records it has.
    fn send_file(&self, input: &Input, send: &dyn Fn(FlightData) -> Result<()>) -> Result<u64> {
        let mut encoder = None;
        let mut sink = |batch: RecordBatch| {
            let encoder = match &mut encoder {
                Some(encoder) => encoder,
                unstarted => {
                    let (encoder, schema) = Encoder::start(&batch.schema());
                    send(FlightData { app_metadata: input.name.clone().into(), ..schema })?;
                    unstarted.insert(encoder)
                }
            };
            encoder.encode(&batch)?.into_iter().try_for_each(send)
        };
        let read = match input.format {
            Format::Parquet => parquet_file::read(input, self, &mut sink),
            format => input
                .open(&self.progress)
                .and_then(|bytes| self.read_text(bytes, format, &mut sink)),
        };
        read.with_context(|| input.name.clone())
    }

    fn read_text(&self, bytes: impl Read, format: Format, sink: Sink<'_>) -> Result<u64> {
        let (mut lines, mut cells) = (Lines::new(bytes), Cells::new(sink, self.rows.is_some()));
        match format {
            Format::Jsonl => json_lines::read(&mut lines, self, &mut cells)?,
            _ => delimited::read(&mut lines, format, self, &mut cells)?,
        }
        cells.finish()
    }
}

fn check_key(key: &[u8], name: &str) -> Result<()> {
    if key.trim_ascii().is_empty() {
        bail!("the key, {name}, is empty");
    }
    Ok(())
}
