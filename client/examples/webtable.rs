//! The Bigtable paper's table of web pages: versions, lookups, filters and a counter.
//!
//! With a server running: `cargo run -p ostraca-client --example webtable [HOST:PORT]`

use futures::TryStreamExt;
use ostraca_client::mutations::set;
use ostraca_client::{Client, FamilySettings, Filter, Query, Result, VersionRule};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(&std::env::args().nth(1).unwrap_or("127.0.0.1:8086".into()));
    let three_versions =
        FamilySettings { rule: Some(VersionRule::MaxVersions(3)), aggregator: None };
    let families = [
        ("contents", three_versions),
        ("anchor", FamilySettings::default()),
        ("stats", FamilySettings::default()),
    ];
    let table = client.create_table("example-webtable", &families, vec![]).await?;

    let page = "com.example.www";
    for (crawled, html) in [(3000, "<p>old"), (6000, "<p>new")] {
        table.mutate(page, vec![set("contents", "", crawled, html)]).await?;
    }
    table.mutate(page, vec![set("anchor", "news.example", 9000, "Example")]).await?;

    let newest = table.latest(page, "contents", "").await?;
    let earlier = table.cell_as_of(page, "contents", "", 5000).await?;
    println!("newest {:?}, as of 5000 {:?}", newest.map(|c| c.value), earlier.map(|c| c.value));
    println!("visits {}", table.increment(page, "stats", "visits", 1).await?);

    let mut linked =
        table.scan(Query::prefix("com.").filter(Filter::new().family("anchor").latest(1)));
    while let Some(row) = linked.try_next().await? {
        println!("{:?} is linked from {:?}", row.key, row.cells[0].qualifier);
    }
    table.delete().await
}
