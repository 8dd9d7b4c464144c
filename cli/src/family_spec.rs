//! A column family as the command line writes it: `NAME[:sum|min|max][:RULE]`, where a rule is
//! `versions=N` or `age=DURATION`, or several joined by `and` or by `or`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ostraca_model::{Aggregator, FamilySettings, VersionRule};

const AGGREGATORS: [(&str, Aggregator); 3] =
    [("sum", Aggregator::Sum), ("min", Aggregator::Min), ("max", Aggregator::Max)];

#[derive(Clone, Debug, PartialEq)]
pub struct FamilySpec {
    pub name: String,
    pub settings: FamilySettings,
}

impl FromStr for FamilySpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(':');
        let (name, mut settings) =
            (parts.next().unwrap_or_default().to_owned(), FamilySettings::default());
        for part in parts {
            let repeated = match AGGREGATORS.iter().find(|(word, _)| *word == part) {
                Some((_, aggregator)) => settings.aggregator.replace(*aggregator).is_some(),
                None => settings.rule.replace(parse_rule(part)?).is_some(),
            };
            ensure!(!repeated, "a family has one type and one rule; join rules with `and` or `or`");
        }
        Ok(Self { name, settings })
    }
}

fn parse_rule(text: &str) -> Result<VersionRule> {
    let members = |joint| text.split(joint).map(parse_rule).collect::<Result<_>>();
    match (text.contains(" or "), text.contains(" and "), text.trim().split_once('=')) {
        (true, true, _) => bail!("a rule cannot mix `and` with `or`"),
        (true, _, _) => members(" or ").map(VersionRule::Union),
        (_, true, _) => members(" and ").map(VersionRule::Intersection),
        (_, _, Some(("versions", count))) => {
            let count: i32 = count
                .parse()
                .ok()
                .filter(|&count| count > 0)
                .context("versions must be a number from 1 up")?;
            Ok(VersionRule::MaxVersions(count as u32))
        }
        (_, _, Some(("age", age))) => {
            Ok(VersionRule::MaxAgeMicros(humantime::parse_duration(age)?.as_micros().try_into()?))
        }
        _ => bail!("{text:?} is not versions=N, age=DURATION, sum, min or max"),
    }
}

pub fn aggregator_text(aggregator: Aggregator) -> &'static str {
    AGGREGATORS.iter().find(|(_, known)| *known == aggregator).map_or("", |(word, _)| word)
}

pub fn rule_text(rule: &VersionRule) -> String {
    let join = |rules: &[VersionRule], joint| {
        let member = |rule: &VersionRule| match rule {
            VersionRule::Union(_) | VersionRule::Intersection(_) => {
                format!("({})", rule_text(rule))
            }
            _ => rule_text(rule),
        };
        rules.iter().map(member).collect::<Vec<_>>().join(joint)
    };
    match rule {
        VersionRule::MaxVersions(count) => format!("versions={count}"),
        VersionRule::MaxAgeMicros(micros) => match Duration::from_micros(*micros as u64) {
            // The library would write 90 days as months and a remainder.
            age if micros % 86_400_000_000 == 0 => format!("age={}d", age.as_secs() / 86_400),
            age => format!("age={}", humantime::format_duration(age)),
        },
        VersionRule::Union(rules) => join(rules, " or "),
        VersionRule::Intersection(rules) => join(rules, " and "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_shown_as_they_were_written() {
        for rule in ["versions=3", "age=90d", "versions=1 or age=1h 30m", "age=5ms and versions=2"]
        {
            let spec: FamilySpec = format!("f:sum:{rule}").parse().unwrap();
            assert_eq!(spec.settings.aggregator, Some(Aggregator::Sum));
            assert_eq!(rule_text(&spec.settings.rule.unwrap()), rule);
        }
    }

    #[test]
    fn an_unclear_rule_is_refused() {
        for spec in [
            "f:3",
            "f:versions=0",
            "f:age=7",
            "f:age=1d:versions=1",
            "f:age=1d or age=2d and versions=1",
        ] {
            assert!(spec.parse::<FamilySpec>().is_err(), "{spec}");
        }
    }
}
