//! `google.longrunning.Operations`. Every operation finishes before its call returns, so this
//! only remembers recent ones for clients that poll anyway.

use std::collections::VecDeque;

use ostraca_model::access::Level::Admin;
use ostraca_model::{Error, Result};
use ostraca_proto::admin::operations_server::Operations;
use ostraca_proto::admin::*;
use parking_lot::Mutex;
use prost::Message;

use super::paging::page;
use super::unary_service;
use crate::Gateway;

const REMEMBERED: usize = 1000;

#[derive(Default)]
pub struct Finished(Mutex<VecDeque<Operation>>);

impl Finished {
    fn get(&self, name: &str) -> Result<Operation> {
        let found = self.0.lock().iter().find(|operation| operation.name == name).cloned();
        found.ok_or_else(|| Error::not_found(format!("operation {name:.1200} not found")))
    }
}

impl Gateway {
    /// Each message comes with its type's name within `google.bigtable.admin.v2`.
    pub(crate) fn finished(
        &self,
        resource: &str,
        response: (&str, &impl Message),
        metadata: (&str, &impl Message),
    ) -> Operation {
        let full = |name: &str| format!("google.bigtable.admin.v2.{name}");
        let operation = Operation {
            name: format!("operations/{resource}/operations/{}", self.runtime.random() >> 1),
            metadata: Some(any(&full(metadata.0), metadata.1)),
            done: true,
            result: Some(operation::Result::Response(any(&full(response.0), response.1))),
        };
        let mut remembered = self.operations.0.lock();
        remembered.truncate(REMEMBERED - 1);
        remembered.push_front(operation.clone());
        operation
    }

    pub(crate) fn now(&self) -> Option<prost_types::Timestamp> {
        Some(timestamp(self.runtime.now_micros()))
    }
}

/// An operation goes with the resource that it was on.
fn resource_of(operation: &str) -> &str {
    operation.trim_prefix("operations/")
}

unary_service!(
    #[tonic::async_trait]
    impl Operations for Gateway {
        #[needs(caller.require(Admin, resource_of(&request.name)))]
        async fn get_operation(
            &self,
            caller: Caller,
            request: GetOperationRequest,
        ) -> Result<Operation> {
            self.operations.get(&request.name)
        }

        #[needs(caller.require(Admin, resource_of(&request.name)))]
        async fn wait_operation(
            &self,
            caller: Caller,
            request: WaitOperationRequest,
        ) -> Result<Operation> {
            self.operations.get(&request.name)
        }

        #[needs(caller.require(Admin, resource_of(&request.name)))]
        async fn list_operations(
            &self,
            caller: Caller,
            request: ListOperationsRequest,
        ) -> Result<ListOperationsResponse> {
            if !request.filter.is_empty() {
                return Err(Error::unimplemented("ListOperations does not support filter"));
            }
            let prefix = match request.name.trim_prefix("operations").trim_matches('/') {
                "" => "operations/".to_owned(),
                parent => format!("operations/{parent}/"),
            };
            let is_wanted = |op: &&Operation| {
                op.name.starts_with(&prefix) && caller.has(Admin, resource_of(&op.name))
            };
            let mut found: Vec<_> =
                self.operations.0.lock().iter().filter(is_wanted).cloned().collect();
            found.sort_by(|a, b| a.name.cmp(&b.name));
            let (operations, next_page_token) =
                page(found, |op| &op.name, request.page_size, &request.page_token)?;
            Ok(ListOperationsResponse { operations, next_page_token, unreachable: Vec::new() })
        }

        #[needs(caller.require(Admin, resource_of(&request.name)))]
        async fn cancel_operation(
            &self,
            caller: Caller,
            request: CancelOperationRequest,
        ) -> Result<()> {
            self.operations.get(&request.name).map(drop)
        }

        #[needs(caller.require(Admin, resource_of(&request.name)))]
        async fn delete_operation(
            &self,
            caller: Caller,
            request: DeleteOperationRequest,
        ) -> Result<()> {
            self.operations.get(&request.name)?;
            self.operations.0.lock().retain(|operation| operation.name != request.name);
            Ok(())
        }
    }
);
