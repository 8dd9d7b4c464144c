//! Tells that a row is not in a file, without reading a block of it.

use std::hash::{Hash, Hasher};

use bloomfilter::Bloom;
use ostraca_model::codec::Malformed;
use xxhash_rust::xxh3::xxh3_64;

const FALSE_POSITIVE_RATE: f64 = 0.01;
/// Fixed, so that equal input gives equal files. Equal halves would weaken the filter.
const SEED: &[u8; 32] = b"ostraca row bloom filter seed v1";

#[derive(Clone, Copy)]
pub struct RowHash(u64);

impl RowHash {
    pub fn of(row: &[u8]) -> Self {
        Self(xxh3_64(row))
    }
}

/// What `derive` feeds a hasher differs between machines, and these bits are stored.
impl Hash for RowHash {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0.to_le_bytes());
    }
}

pub struct RowFilter(Bloom<RowHash>);

impl RowFilter {
    pub fn new(rows: &[RowHash]) -> Self {
        let mut bloom =
            Bloom::new_for_fp_rate_with_seed(rows.len().max(8), FALSE_POSITIVE_RATE, SEED)
                .expect("the size and the rate are positive");
        rows.iter().for_each(|row| bloom.set(row));
        Self(bloom)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Bloom::from_slice(bytes).map(Self).or(Err(Malformed))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    pub fn may_contain(&self, row: RowHash) -> bool {
        self.0.check(&row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_found_and_about_one_stranger_in_a_hundred() {
        let hashes: Vec<_> = (0..40_000u32).map(|n| RowHash::of(&n.to_be_bytes())).collect();
        let (present, absent) = hashes.split_at(20_000);
        let filter = RowFilter::decode(RowFilter::new(present).as_bytes()).unwrap();
        assert!(present.iter().all(|&row| filter.may_contain(row)));
        let strangers = absent.iter().filter(|&&row| filter.may_contain(row)).count();
        assert!((120..280).contains(&strangers), "{strangers}");
    }
}
