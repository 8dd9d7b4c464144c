//! Changes to one row, as clients ask for them, and the checks that come before any is made.

use bytes::Bytes;

use crate::codec::{Malformed, Reader, put_varint};
use crate::limits::{self, check_bytes};
use crate::{Error, Family, Granularity, Result, Schema};

/// Applied in order, all or none. It borrows from the request, which is kept for a retry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowMutation<'a> {
    pub row: &'a Bytes,
    pub mutations: Vec<Mutation<'a>>,
    pub idempotency: Option<Idempotency>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mutation<'a> {
    Set {
        family: &'a str,
        qualifier: &'a [u8],
        timestamp: Timestamp,
        value: &'a [u8],
    },
    /// Folds `input` into the cell of an aggregate family. `None` changes nothing.
    Aggregate {
        family: &'a str,
        qualifier: &'a [u8],
        timestamp: Timestamp,
        input: Option<i64>,
    },
    DeleteColumn {
        family: &'a str,
        qualifier: &'a [u8],
        range: TimeRange,
    },
    DeleteFamily {
        family: &'a str,
    },
    DeleteRow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timestamp {
    Server,
    /// Must fit the table's granularity.
    Exact(i64),
    /// Read from the client's clock, and so cut to the granularity.
    ClientClock(i64),
}

impl Timestamp {
    pub fn resolve(self, granularity: Granularity, now_micros: i64) -> i64 {
        granularity.truncate(match self {
            Self::Server => now_micros,
            Self::Exact(micros) | Self::ClientClock(micros) => micros,
        })
    }

    pub fn check(self, field: &str, granularity: Granularity) -> Result<()> {
        match self {
            Self::Exact(micros) | Self::ClientClock(micros) if micros < 0 => {
                Err(Error::invalid(format!("{field} is negative: {micros}")))
            }
            Self::Exact(micros) if granularity.truncate(micros) != micros => {
                Err(Error::invalid(format!(
                    "Timestamp granularity mismatch: {field} must be a multiple of 1000 \
                     (millisecond granularity), but is {micros}"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Timestamps from `start` up to, but not including, `end`. The default is all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeRange {
    pub start: i64,
    pub end: Option<i64>,
}

impl TimeRange {
    pub fn contains(self, timestamp: i64) -> bool {
        self.start <= timestamp && self.end.is_none_or(|end| timestamp < end)
    }

    /// As a tombstone's value: `start | end` as varints, with 0 for no end.
    pub fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        put_varint(&mut out, self.start as u64);
        put_varint(&mut out, self.end.unwrap_or(0) as u64);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let (start, end) = (reader.varint()? as i64, reader.varint()? as i64);
        Ok(Self { start, end: (end != 0).then_some(end) })
    }
}

/// Makes a repeat of a row mutation, within the token window, change nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Idempotency {
    pub token: Bytes,
    pub first_sent_micros: Option<i64>,
}

impl<'a> RowMutation<'a> {
    pub fn new(row: &'a Bytes, mutations: Vec<Mutation<'a>>) -> Self {
        Self { row, mutations, idempotency: None }
    }

    pub fn check(&self, schema: &Schema, now_micros: i64) -> Result<()> {
        limits::check_row_key("row_key", self.row)?;
        if self.mutations.is_empty() {
            return Err(Error::invalid("No mutations provided").within("mutations"));
        }
        Mutation::check_all("mutations", &self.mutations, schema)?;
        self.idempotency.as_ref().map_or(Ok(()), |idempotency| idempotency.check(now_micros))
    }

    /// The size of its key, qualifiers and values.
    pub fn bytes(&self) -> usize {
        self.row.len() + self.mutations.iter().map(Mutation::bytes).sum::<usize>()
    }

    /// Whether applying it depends on what the row holds.
    pub fn reads_row(&self) -> bool {
        self.idempotency.is_some() || self.aggregates()
    }

    /// Whether applying it twice in a row leaves what applying it once would.
    pub fn is_idempotent(&self) -> bool {
        let is_stamped =
            |m: &Mutation| matches!(m, Mutation::Set { timestamp: Timestamp::Server, .. });
        self.idempotency.is_some() || !(self.aggregates() || self.mutations.iter().any(is_stamped))
    }

    fn aggregates(&self) -> bool {
        self.mutations.iter().any(|mutation| matches!(mutation, Mutation::Aggregate { .. }))
    }
}

impl Idempotency {
    fn check(&self, now_micros: i64) -> Result<()> {
        if self.token.len() < limits::TOKEN_MIN_BYTES {
            return Err(Error::invalid("idempotency.token must be at least 8 bytes"));
        }
        check_bytes("idempotency.token", self.token.len(), limits::QUALIFIER_BYTES)?;
        if self.first_sent_micros.is_some_and(|at| at < now_micros - limits::TOKEN_WINDOW_MICROS) {
            return Err(Error::precondition(
                "idempotency.start_time is over 15 minutes ago, so a repeat could go unnoticed",
            ));
        }
        Ok(())
    }
}

impl Mutation<'_> {
    pub fn check_all(field: &str, mutations: &[Self], schema: &Schema) -> Result<()> {
        limits::check_count(field, mutations.len(), limits::MUTATIONS_PER_REQUEST)?;
        for (index, mutation) in mutations.iter().enumerate() {
            mutation.check(schema).map_err(|error| error.within(format!("{field}[{index}]")))?;
        }
        check_bytes(field, mutations.iter().map(Self::bytes).sum(), limits::ROW_MUTATION_BYTES)
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Set { qualifier, value, .. } => qualifier.len() + value.len(),
            Self::Aggregate { qualifier, .. } | Self::DeleteColumn { qualifier, .. } => {
                qualifier.len()
            }
            Self::DeleteFamily { .. } | Self::DeleteRow => 0,
        }
    }

    fn check(&self, schema: &Schema) -> Result<()> {
        match self {
            Self::Set { family, qualifier, timestamp, value } => {
                check_plain(check_column(schema, family, qualifier)?)?;
                check_bytes("value", value.len(), limits::VALUE_BYTES)?;
                timestamp.check("timestamp_micros", schema.granularity)
            }
            Self::Aggregate { family, qualifier, timestamp, .. } => {
                if check_column(schema, family, qualifier)?.settings.aggregator.is_none() {
                    let message = format!("column family {family:?} is not an aggregate family");
                    return Err(Error::invalid(message));
                }
                timestamp.check("timestamp", schema.granularity)
            }
            Self::DeleteColumn { family, qualifier, range } => {
                check_column(schema, family, qualifier)?;
                for bound in [range.start].into_iter().chain(range.end) {
                    Timestamp::Exact(bound).check("time_range", schema.granularity)?;
                }
                if range.end.is_some_and(|end| end <= range.start) {
                    return Err(Error::invalid("time_range must start before it ends"));
                }
                Ok(())
            }
            Self::DeleteFamily { family } => schema.family(family).map(drop),
            Self::DeleteRow => Ok(()),
        }
    }
}

fn check_column<'a>(schema: &'a Schema, family: &str, qualifier: &[u8]) -> Result<&'a Family> {
    check_bytes("column_qualifier", qualifier.len(), limits::QUALIFIER_BYTES)?;
    schema.family(family)
}

fn check_plain(family: &Family) -> Result<()> {
    match family.settings.aggregator {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!(
            "column family {:?} is an aggregate family; write to it with AddToCell or MergeToCell",
            family.name
        ))),
    }
}

/// One step of a read-modify-write: derives a column's new cell from its newest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModifyRule {
    pub family: String,
    pub qualifier: Bytes,
    pub modification: Modification,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Modification {
    Append(Bytes),
    Increment(i64),
}

impl ModifyRule {
    pub fn check_all(rules: &[Self], schema: &Schema) -> Result<()> {
        if rules.is_empty() {
            return Err(Error::invalid("rules must not be empty"));
        }
        limits::check_count("rules", rules.len(), limits::MUTATIONS_PER_REQUEST)?;
        rules.iter().enumerate().try_for_each(|(index, rule)| {
            check_column(schema, &rule.family, &rule.qualifier)
                .and_then(check_plain)
                .map_err(|error| error.within(format!("rules[{index}]")))
        })
    }

    /// Changes `value`, which is empty if the column has no cell.
    pub fn apply(&self, value: &mut Vec<u8>) -> Result<()> {
        match &self.modification {
            Modification::Append(suffix) => {
                check_bytes("the appended value", value.len() + suffix.len(), limits::VALUE_BYTES)?;
                value.extend_from_slice(suffix);
            }
            Modification::Increment(amount) => {
                let current = match value[..].try_into() {
                    Ok(bytes) => i64::from_be_bytes(bytes),
                    Err(_) if value.is_empty() => 0,
                    Err(_) => {
                        return Err(Error::precondition(format!(
                            "cannot increment {}:{}: its value is {} bytes, not a 64-bit integer",
                            self.family,
                            self.qualifier.escape_ascii(),
                            value.len()
                        )));
                    }
                };
                *value = current.wrapping_add(*amount).to_be_bytes().into();
            }
        }
        Ok(())
    }
}
