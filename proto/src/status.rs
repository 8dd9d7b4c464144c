//! Errors as gRPC statuses, and back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use google_data::google::rpc;
use ostraca_model::{Error, ErrorKind};
use prost::Message;
use tonic::{Code, Status};

pub type Reply<T> = Result<tonic::Response<T>, Status>;

pub fn reply<T>(result: Result<T, Error>) -> Reply<T> {
    result.map(tonic::Response::new).map_err(to_status)
}

const CODES: [(ErrorKind, Code); 11] = [
    (ErrorKind::Unauthenticated, Code::Unauthenticated),
    (ErrorKind::PermissionDenied, Code::PermissionDenied),
    (ErrorKind::InvalidArgument, Code::InvalidArgument),
    (ErrorKind::NotFound, Code::NotFound),
    (ErrorKind::AlreadyExists, Code::AlreadyExists),
    (ErrorKind::FailedPrecondition, Code::FailedPrecondition),
    (ErrorKind::Unimplemented, Code::Unimplemented),
    (ErrorKind::Unavailable, Code::Unavailable),
    (ErrorKind::Unknown, Code::Unknown),
    (ErrorKind::Fenced, Code::Aborted),
    (ErrorKind::DataLoss, Code::DataLoss),
];

pub fn rpc_status(error: &Error) -> rpc::Status {
    let mut status = rpc::Status { message: error.to_string(), ..Default::default() };
    let code = CODES.iter().find(|(kind, _)| kind == error.kind()).map(|(_, code)| *code);
    status.code = code.unwrap_or(Code::Internal).into();
    if let ErrorKind::RowTooLarge(key) = error.kind() {
        // Java's client looks for this detail in order to skip the row.
        let info = rpc::ErrorInfo {
            reason: "LargeRowReadError".into(),
            domain: "bigtable.googleapis.com".into(),
            metadata: [("rowKeyBase64Encoded".into(), BASE64_STANDARD.encode(key))].into(),
        };
        status.code = Code::FailedPrecondition.into();
        status.details.push(crate::admin::any("google.rpc.ErrorInfo", &info));
    }
    status
}

pub fn to_status(error: Error) -> Status {
    let status = rpc_status(&error);
    let details = if status.details.is_empty() { Vec::new() } else { status.encode_to_vec() };
    Status::with_details(status.code.into(), status.message, details.into())
}

/// Whether the call failed on its way, rather than being answered.
pub fn is_from_transport(status: &Status) -> bool {
    std::error::Error::source(status).is_some()
}

/// A code with no kind of its own, such as a missed deadline, leaves the outcome unknown. So does
/// a connection that breaks, whatever code that is given, unless it was never made.
pub fn from_status(status: Status) -> Error {
    let mut causes = std::iter::successors(std::error::Error::source(&status), |e| e.source());
    if is_from_transport(&status) && !causes.any(|cause| cause.is::<tonic::ConnectError>()) {
        return Error::unknown(format!("the connection was lost: {}", status.message()));
    }
    let kind = CODES.into_iter().find(|(_, code)| *code == status.code()).map(|(kind, _)| kind);
    let message = Some(status.message()).filter(|message| !message.is_empty());
    Error::new(kind.unwrap_or(ErrorKind::Unknown), message.unwrap_or(status.code().description()))
}

/// The reverse of [`reply`].
pub fn answered<T>(reply: Reply<T>) -> Result<T, Error> {
    reply.map(tonic::Response::into_inner).map_err(from_status)
}
