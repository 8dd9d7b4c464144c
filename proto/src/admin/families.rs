//! Column families, their version rules and their aggregate types.

use std::time::Duration;

use ostraca_model::{
    Aggregator, Error, FamilySettings, Granularity, Result, SchemaChange, VersionRule, limits,
};
use prost::Message;

use super::gc_rule::{Intersection, Rule, Union};
use super::modify_column_families_request::Modification;
use super::modify_column_families_request::modification::Mod;
use super::r#type::aggregate::{self, Aggregator as WireAggregator};
use super::r#type::int64::{self, encoding};
use super::r#type::{Aggregate, Int64, Kind};
use super::{ColumnFamily, GcRule, Type};

/// The published crate does not have the second yet.
const MILLIS: i32 = 1;
const MICROS: i32 = 2;

pub fn parse_granularity(granularity: i32) -> Result<Granularity> {
    match granularity {
        0 | MILLIS => Ok(Granularity::Millis),
        MICROS => Ok(Granularity::Micros),
        other => Err(Error::invalid(format!("granularity {other} is neither MILLIS nor MICROS"))),
    }
}

pub fn encode_granularity(granularity: Granularity) -> i32 {
    match granularity {
        Granularity::Millis => MILLIS,
        Granularity::Micros => MICROS,
    }
}

pub fn parse_modification(modification: Modification) -> Result<SchemaChange> {
    let Modification { id, update_mask, r#mod } = modification;
    match r#mod {
        Some(Mod::Create(family)) => Ok(SchemaChange::CreateFamily(id, parse_family(family)?)),
        Some(Mod::Update(family)) => {
            match update_mask.iter().flat_map(|mask| &mask.paths).find(|path| *path != "gc_rule") {
                Some(path) => {
                    Err(Error::invalid(format!("update_mask: {path:?} cannot be updated")))
                }
                None => Ok(SchemaChange::UpdateFamily(id, parse_family(family)?)),
            }
        }
        Some(Mod::Drop(true)) => Ok(SchemaChange::DropFamily(id)),
        Some(Mod::Drop(false)) | None => {
            Err(Error::invalid("one of create, update and drop is required"))
        }
    }
}

pub fn parse_family(family: ColumnFamily) -> Result<FamilySettings> {
    let rule = family.gc_rule.unwrap_or_default();
    limits::check_bytes("gc_rule", rule.encoded_len(), limits::VERSION_RULE_BYTES)?;
    Ok(FamilySettings {
        rule: rule.rule.map(parse_rule).transpose()?,
        aggregator: family.value_type.and_then(|value| value.kind).map(parse_type).transpose()?,
    })
}

fn parse_rule(rule: Rule) -> Result<VersionRule> {
    // A member with no rule condemns nothing, like an empty union.
    let member = |rule: GcRule| rule.rule.map_or(Ok(VersionRule::Union(Vec::new())), parse_rule);
    let members = |rules: Vec<GcRule>| rules.into_iter().map(member).collect::<Result<_>>();
    match rule {
        Rule::MaxNumVersions(count @ 1..) => Ok(VersionRule::MaxVersions(count as u32)),
        Rule::MaxNumVersions(_) => {
            Err(Error::invalid("gc_rule.max_num_versions must be at least 1"))
        }
        Rule::MaxAge(age) => Duration::try_from(age)
            .ok()
            .and_then(|age| i64::try_from(age.as_micros()).ok())
            .filter(|&micros| micros >= 1000)
            .map(VersionRule::MaxAgeMicros)
            .ok_or_else(|| Error::invalid("gc_rule.max_age must be at least 1 millisecond")),
        Rule::Union(union) => members(union.rules).map(VersionRule::Union),
        Rule::Intersection(intersection) => {
            members(intersection.rules).map(VersionRule::Intersection)
        }
    }
}

fn parse_type(kind: Kind) -> Result<Aggregator> {
    let Kind::AggregateType(aggregate) = kind else {
        return Err(Error::invalid("value_type must be an aggregate_type"));
    };
    let aggregator = match aggregate.aggregator {
        Some(WireAggregator::Sum(_)) => Aggregator::Sum,
        Some(WireAggregator::Min(_)) => Aggregator::Min,
        Some(WireAggregator::Max(_)) => Aggregator::Max,
        Some(WireAggregator::HllppUniqueCount(_)) => {
            return Err(Error::unimplemented(
                "value_type: HyperLogLog++ families are not supported",
            ));
        }
        None => return Err(Error::invalid("value_type.aggregate_type needs sum, min or max")),
    };
    let encoding = match aggregate.input_type.and_then(|input| input.kind) {
        Some(Kind::Int64Type(int64)) => Some(int64.encoding.and_then(|encoding| encoding.encoding)),
        _ => None,
    };
    match encoding {
        Some(None | Some(encoding::Encoding::BigEndianBytes(_))) => Ok(aggregator),
        _ => Err(Error::invalid("value_type.aggregate_type.input_type must be a big-endian Int64")),
    }
}

pub fn encode_family(settings: &FamilySettings) -> ColumnFamily {
    let gc_rule = settings.rule.as_ref().map(encode_rule);
    // A family with no field set would be left out of its map entry, and Node's client needs it
    // there. An empty type means raw bytes; an empty rule would lose `cbt` its "<never>".
    let filler = gc_rule.is_none().then(Type::default);
    ColumnFamily { gc_rule, value_type: settings.aggregator.map(encode_type).or(filler) }
}

fn encode_rule(rule: &VersionRule) -> GcRule {
    let members = |rules: &[VersionRule]| rules.iter().map(encode_rule).collect();
    let rule = match rule {
        VersionRule::MaxVersions(count) => Rule::MaxNumVersions(*count as i32),
        VersionRule::MaxAgeMicros(micros) => {
            let prost_types::Timestamp { seconds, nanos } = super::timestamp(*micros);
            Rule::MaxAge(prost_types::Duration { seconds, nanos })
        }
        VersionRule::Union(rules) => Rule::Union(Union { rules: members(rules) }),
        VersionRule::Intersection(rules) => {
            Rule::Intersection(Intersection { rules: members(rules) })
        }
    };
    GcRule { rule: Some(rule) }
}

fn encode_type(aggregator: Aggregator) -> Type {
    let big_endian = encoding::Encoding::BigEndianBytes(Default::default());
    let encoding = Some(int64::Encoding { encoding: Some(big_endian) });
    let int64 = Some(Box::new(Type { kind: Some(Kind::Int64Type(Int64 { encoding })) }));
    let aggregator = Some(match aggregator {
        Aggregator::Sum => WireAggregator::Sum(aggregate::Sum {}),
        Aggregator::Min => WireAggregator::Min(aggregate::Min {}),
        Aggregator::Max => WireAggregator::Max(aggregate::Max {}),
    });
    let aggregate = Aggregate { input_type: int64.clone(), state_type: int64, aggregator };
    Type { kind: Some(Kind::AggregateType(Box::new(aggregate))) }
}
