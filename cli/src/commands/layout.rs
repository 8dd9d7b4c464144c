//! `split`, `merge`, `move` and `drain`.

use anyhow::Result;
use bytes::Bytes;
use clap::Args;
use ostraca_client::Client;

use super::selection::bytes;

#[derive(Args)]
pub struct Boundaries {
    table: String,
    #[arg(required = true, value_name = "KEY", value_parser = bytes())]
    keys: Vec<Bytes>,
}

impl Boundaries {
    pub async fn split(self, client: Client) -> Result<()> {
        for key in self.keys {
            client.table(&self.table).split_at(key).await?;
        }
        Ok(())
    }

    pub async fn merge(self, client: Client) -> Result<()> {
        for key in self.keys {
            client.table(&self.table).merge_at(key).await?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Move {
    table: String,
    /// Any key in the tablet
    #[arg(value_parser = bytes())]
    key: Bytes,
    /// The new server's address, as `status` shows it
    server: String,
}

impl Move {
    pub async fn run(self, client: Client) -> Result<()> {
        Ok(client.table(&self.table).move_tablet(self.key, &self.server).await?)
    }
}

#[derive(Args)]
pub struct Drain {
    /// Its address, as `status` shows it
    server: String,
    /// Let it take tablets again
    #[arg(long)]
    undo: bool,
}

impl Drain {
    pub async fn run(self, client: Client) -> Result<()> {
        let _until_done = crate::output::spinner("moving tablets");
        Ok(if self.undo {
            client.undrain(&self.server).await
        } else {
            client.drain(&self.server).await
        }?)
    }
}
