//! Access control. Every call passes [`Tokens::authenticate`], and its handler then asks the
//! [`Caller`] for the right that it needs.

mod rows;
mod tokens;

use std::sync::Arc;

use ostraca_model::access::{Caller, Grant};
use ostraca_model::{Error, Result};
use ostraca_proto::v1;

pub use rows::{check_mutations, deletes_row, restrict};
pub use tokens::{Registry, Tokens, new_secret};

pub type SharedCaller = Arc<Caller>;

pub fn parse_grant(grant: v1::Grant) -> Result<Grant> {
    let family = Some(grant.family).filter(|family| !family.is_empty());
    // Leaving a field out must not give the widest grant.
    let resource = match &*grant.resource {
        "" => return Err(Error::invalid("a grant's resource is required; * is the cluster")),
        "*" => ostraca_model::access::CLUSTER.to_owned(),
        _ => grant.resource,
    };
    let grant = Grant { level: grant.level.parse()?, resource, family };
    grant.check().map(|()| grant)
}

fn encode_grant(Grant { level, resource, family }: Grant) -> v1::Grant {
    let resource = if resource.is_empty() { "*".to_owned() } else { resource };
    v1::Grant { level: level.to_string(), resource, family: family.unwrap_or_default() }
}
