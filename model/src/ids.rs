//! Numbers that must not be confused with each other. None is ever reused.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($number:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $number);

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

id!(TableId(u64));
id!(TabletId(u64));
id!(
    /// Unique within a table, so that a dropped family stays gone if its name returns.
    FamilyId(u32)
);
id!(
    /// Rises whenever a tablet changes owner, so a former owner can be refused.
    Epoch(u32)
);
id!(
    /// One run of one tablet server. It has a commit log of its own.
    Incarnation(u64)
);
id!(
    /// One object of a commit log.
    Slot(u64)
);
id!(
    /// One batch of a commit log: the writes that became durable together.
    Commit(u64)
);

/// Commit order within a tablet. Only the owner at `epoch` issues one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SeqNo {
    pub epoch: Epoch,
    pub counter: u64,
}

impl SeqNo {
    pub const MIN: Self = Self::first_of(Epoch(0));
    pub const MAX: Self = Self { epoch: Epoch(u32::MAX), counter: u64::MAX };

    /// Above everything from earlier epochs, and below every entry of this one.
    pub const fn first_of(epoch: Epoch) -> Self {
        Self { epoch, counter: 0 }
    }

    #[must_use]
    pub fn next(self) -> Self {
        Self { counter: self.counter + 1, ..self }
    }
}

pub fn slot_name(log: Incarnation, slot: Slot) -> String {
    format!("log/{log}/{slot}")
}

/// An SSTable. Displays as its object name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub writer: Incarnation,
    pub number: u64,
}

impl std::str::FromStr for FileId {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        let parse = || {
            let (writer, number) = name.strip_circumfix("data/", ".sst")?.split_once('-')?;
            Some(Self { writer: Incarnation(writer.parse().ok()?), number: number.parse().ok()? })
        };
        parse().ok_or_else(|| {
            crate::Error::invalid(format!("\"{name:.80}\" is not of the form data/N-N.sst"))
        })
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "data/{}-{}.sst", self.writer, self.number)
    }
}
