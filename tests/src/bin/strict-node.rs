//! A node on the test store, for the acceptance suite. A list, copy or rename ends the process.

use ostraca::{Node, NodeSettings};
use ostraca_runtime::Runtime;
use ostraca_store::TestStore;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort();
    }));
    let runtime = Runtime::real(tokio::runtime::Handle::current());
    let listener = runtime.transport().listen("127.0.0.1:0").await?;
    let address = listener.address.clone();
    // So little memory that the suite's tables are flushed and compacted as it runs.
    let settings = NodeSettings { memory_bytes: 1 << 20, ..NodeSettings::default() };
    let mut node = Node::start(listener, TestStore::default().handle(), settings, runtime).await?;
    println!("export BIGTABLE_EMULATOR_HOST={address}");
    Err(node.failure().await.into())
}
