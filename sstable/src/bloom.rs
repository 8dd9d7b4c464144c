//! Tells that a row is not in a file, without reading a block of it.

use std::hash::{Hash, Hasher};

use bloomfilter::Bloom;
use ostraca_model::codec::Malformed;
use xxhash_rust::xxh3::xxh3_64;

const FALSE_POSITIVE_RATE: f64 = 0.01;
/// That rate takes 7. Billions would make a lookup hang.
const MOST_HASHES: u32 = 64;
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
        let is_sound =
            |bloom: &Bloom<_>| bloom.number_of_hash_functions() <= MOST_HASHES && bloom.len() >= 8;
        Bloom::from_slice(bytes).ok().filter(is_sound).map(Self).ok_or(Malformed)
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
    fn a_filter_with_absurdly_many_hashes_is_refused() {
        let mut bytes = RowFilter::new(&[]).as_bytes().to_vec();
        assert_eq!(bytes[9..13], 7u32.to_le_bytes());
        bytes[12] = 0x7f;
        assert!(RowFilter::decode(&bytes).is_err());
    }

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
