//! The admin services. Each method states the right that it needs.

mod backup_query;
mod backups;
mod hot_tablets;
mod instance_admin;
mod operations;
mod ostraca_admin;
mod paging;
mod records;
mod table_admin;
mod tables;

pub use operations::Finished;

/// Implements a gRPC service whose methods all take a message and return a `Result`. Each must
/// state what it `needs` of the caller, which is checked first. The input is a whole item, so
/// that rustfmt formats it.
macro_rules! unary_service {
    (#[$async_trait:meta] impl $($service:ident)::+ for $gateway:ty {$(
        #[needs($rule:expr)]
        async fn $name:ident(&$this:ident, $caller:ident: Caller, $request:tt: $input:ty $(,)?)
            -> Result<$output:ty> $body:block
    )*}) => {
        #[$async_trait]
        impl $($service)::+ for $gateway {$(
            async fn $name(&$this, call: tonic::Request<$input>) -> ostraca_proto::Reply<$output> {
                let $caller = ostraca_proto::caller(&call).map_err(ostraca_proto::to_status)?;
                let $request = call.into_inner();
                $rule.map_err(ostraca_proto::to_status)?;
                ostraca_proto::reply(async $body.await)
            }
        )*}
    };
}
use unary_service;
