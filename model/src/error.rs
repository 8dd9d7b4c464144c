//! The one error type, sorted by what the caller should do next.

use std::fmt::Display;

use bytes::Bytes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed, so that results on the read path stay one word wide.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorKind, String)>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    FailedPrecondition,
    Unimplemented,
    /// The call has no token, or one that is not known.
    Unauthenticated,
    PermissionDenied,
    /// The row with this key is too large to return whole.
    RowTooLarge(Bytes),
    /// Nothing was applied; try again.
    Unavailable,
    /// The change may or may not have been applied.
    Unknown,
    /// Another server or master has taken over.
    Fenced,
    /// Stored bytes are damaged or missing.
    DataLoss,
    Internal,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn already_exists(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::AlreadyExists, message)
    }

    pub fn precondition(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::FailedPrecondition, message)
    }

    pub fn unimplemented(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unimplemented, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn unknown(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unknown, message)
    }

    pub fn fenced(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Fenced, message)
    }

    pub fn damaged(object: impl Display, fault: impl Display) -> Self {
        Self::new(ErrorKind::DataLoss, format!("stored object {object} is damaged: {fault}"))
    }

    pub fn missing(object: impl Display) -> Self {
        Self::new(ErrorKind::DataLoss, format!("stored object {object} is missing"))
    }

    /// Whether it says that this object is damaged or missing.
    pub fn is_about(&self, object: impl Display) -> bool {
        *self.kind() == ErrorKind::DataLoss
            && self.to_string().contains(&format!("stored object {object} is"))
    }

    pub fn kind(&self) -> &ErrorKind {
        &self.0.0
    }

    /// Whether the same request may fare better later, or elsewhere.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Unknown)
    }

    /// Names the request field, or the step, that the error is about.
    pub fn within(self, place: impl Display) -> Self {
        let (kind, message) = *self.0;
        Self::new(kind, format!("{message} (in {place})"))
    }
}
