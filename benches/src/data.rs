//! The rows of a benchmark's table. Each follows from its number, so every read can be checked.

use anyhow::{Result, ensure};
use bytes::Bytes;
use ostraca_client::{Row, mutations};
use ostraca_proto::data::{MutateRowsEntry, Mutation};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

pub const FAMILY: &str = "f";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data {
    pub rows: u64,
    pub columns: u64,
    pub versions: u64,
    pub value_bytes: usize,
    /// Each value is a quarter of its length, four times over.
    pub is_compressible: bool,
    pub in_memory: bool,
}

pub fn key(row: u64) -> Bytes {
    let mut digits = [b'0'; 16];
    digits.iter_mut().rev().fold(row, |rest, digit| {
        *digit += (rest % 10) as u8;
        rest / 10
    });
    Bytes::copy_from_slice(&digits)
}

impl Data {
    /// The paper's: one incompressible value of 1,000 bytes.
    pub const PAPER: Self = Self {
        rows: 1_000_000,
        columns: 1,
        versions: 1,
        value_bytes: 1000,
        is_compressible: false,
        in_memory: false,
    };

    pub fn fill_value(&self, row: u64, column: u64, value: &mut Vec<u8>) {
        let fresh = if self.is_compressible { self.value_bytes / 4 } else { self.value_bytes };
        value.resize(fresh, 0);
        Xoshiro256PlusPlus::seed_from_u64(row * self.columns + column).fill_bytes(value);
        while value.len() < self.value_bytes {
            value.extend_from_within(..fresh);
        }
    }

    pub fn cell(&self, row: u64, column: u64, version: u64) -> Mutation {
        let mut value = Vec::new();
        self.fill_value(row, column, &mut value);
        let qualifier = Bytes::copy_from_slice(&(column as u16).to_be_bytes());
        mutations::set(FAMILY, qualifier, (version as i64 + 1) * 1000, value)
    }

    pub fn entry(&self, row: u64) -> MutateRowsEntry {
        let cells = (0..self.columns * self.versions)
            .map(|cell| self.cell(row, cell / self.versions, cell % self.versions));
        mutations::entry(key(row), cells.collect())
    }

    /// `found` must have the newest version of each column.
    pub fn check(&self, row: u64, found: &Row, scratch: &mut Vec<u8>) -> Result<()> {
        ensure!(
            str::from_utf8(&found.key)?.parse() == Ok(row),
            "wanted row {row}, got {:?}",
            found.key
        );
        ensure!(found.cells.len() as u64 == self.columns, "row {row} has the wrong cells");
        for (column, cell) in (0..).zip(&found.cells) {
            self.fill_value(row, column, scratch);
            ensure!(cell.value == *scratch, "row {row} has a wrong value");
        }
        Ok(())
    }
}
