//! Loads 100,000 rows with the bulk writer, and counts them with a scan.
//!
//! With a server running: `cargo run -p ostraca-client --example bulk_load [HOST:PORT]`

use futures::TryStreamExt;
use ostraca_client::mutations::set;
use ostraca_client::{Client, FamilySettings, Filter, Query, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(&std::env::args().nth(1).unwrap_or("127.0.0.1:8086".into()));
    let table = client
        .create_table("example-bulk-load", &[("f", FamilySettings::default())], vec![])
        .await?;

    let mut writer = table.bulk_writer();
    for number in 0..100_000_u64 {
        writer
            .write(
                format!("row{number:06}"),
                vec![set("f", "square", 0, (number * number).to_string())],
            )
            .await?;
    }
    writer.finish().await?;

    let keys = table.scan(Query::default().filter(Filter::new().strip_values()));
    println!("{} rows", keys.try_fold(0, async |count, _| Ok(count + 1)).await?);
    table.delete().await
}
