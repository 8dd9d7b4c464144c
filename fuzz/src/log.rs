//! The slots of a log, from sealing to the memtable.

use futures::TryStreamExt;
use ostraca_model::{Error, Incarnation, Key, Result, Slot, slot_name};
use ostraca_runtime::Budget;
use ostraca_tablet::memtable::Memtable;

use crate::{SEPARATOR, block_on, golden, parts, store_with};

const LOG: Incarnation = Incarnation(1);

pub fn run(input: &[u8]) -> bool {
    let store = store_with((0..4).map(|slot| slot_name(LOG, Slot(slot))).zip(parts(input)));
    let recover = async {
        let end = ostraca_wal::seal(&store, LOG, Slot(0)).await?;
        let batches: Vec<_> =
            ostraca_wal::replay(&store, LOG, Slot(0)..end, &|_| true, 2).try_collect().await?;
        let memtable = Memtable::new(&Budget::new(usize::MAX));
        for (_, record) in batches.iter().flat_map(|batch| &batch.records) {
            memtable.apply(record).map_err(|fault| Error::damaged("the log", fault))?;
        }
        let mut cursor = memtable.cursor();
        cursor.seek(Key::row_start(b""));
        while cursor.entry().is_some() {
            cursor.step();
        }
        Result::<()>::Ok(())
    };
    block_on(recover).is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (plain, seal) = (golden("log/1/0"), golden("log/1/1"));
    vec![[plain, seal].join(SEPARATOR), golden("shared-slot")]
}
