//! A root and its pages, read and then written again.

use ostraca_manifest::{Follower, PageId};

use crate::{SEPARATOR, block_on, golden, parts, store_with};

fn names() -> impl Iterator<Item = String> {
    ["root".to_owned()].into_iter().chain((0..).map(|number| PageId(1, number).to_string()))
}

pub fn run(input: &[u8]) -> bool {
    let follower = Follower::new(store_with(names().zip(parts(input))));
    let Ok((manifest, _)) = block_on(follower.current_with_pages()) else { return false };
    for entry in manifest.tables.values() {
        for tablet in &entry.tablets {
            assert_eq!(entry.within(&tablet.range), std::slice::from_ref(tablet));
        }
    }
    assert_eq!(block_on(follower.current()).ok(), Some(manifest));
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![names().take(4).map(|name| golden(&name)).collect::<Vec<_>>().join(SEPARATOR)]
}
