//! The `filter` and `order_by` of ListBackups: comparisons joined by AND, and one sort field.

use std::cmp::Ordering;
use std::time::UNIX_EPOCH;

use ostraca_model::{Error, Result};
use ostraca_proto::admin::{Backup, micros};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    /// In lower case, as filters ignore case.
    Text(String),
    Time(i64),
    Number(i64),
}

pub fn select(mut backups: Vec<Backup>, filter: &str, order_by: &str) -> Result<Vec<Backup>> {
    let filter = filter.to_lowercase();
    if filter.split([' ', '(', ')']).any(|word| ["or", "not"].contains(&word)) {
        return Err(Error::unimplemented("filter supports only comparisons joined by AND"));
    }
    for comparison in filter.split(" and ").filter(|comparison| !comparison.trim().is_empty()) {
        let holds = parse(comparison)
            .ok_or_else(|| Error::invalid(format!("filter: cannot read \"{comparison:.200}\"")))?;
        backups.retain(holds);
    }
    let order_by = order_by.to_lowercase();
    let (name, descending) = match order_by.split_whitespace().collect::<Vec<_>>()[..] {
        [] => ("start_time", true),
        [name] | [name, "asc"] => (name, false),
        [name, "desc"] => (name, true),
        _ => return Err(Error::unimplemented("order_by supports only one field")),
    };
    field(&Backup::default(), name)
        .ok_or_else(|| Error::invalid(format!("order_by: \"{name:.80}\" is no field")))?;
    backups.sort_by_cached_key(|backup| field(backup, name));
    if descending {
        backups.reverse();
    }
    Ok(backups)
}

fn field(backup: &Backup, name: &str) -> Option<Field> {
    let time = |time: Option<_>| Field::Time(time.map_or(i64::MAX, micros));
    Some(match name {
        "name" => Field::Text(backup.name.to_lowercase()),
        "source_table" => Field::Text(backup.source_table.to_lowercase()),
        "state" => Field::Text(backup.state().as_str_name().to_lowercase()),
        "start_time" => time(backup.start_time),
        "end_time" => time(backup.end_time),
        "expire_time" => time(backup.expire_time),
        "size_bytes" => Field::Number(backup.size_bytes),
        _ => return None,
    })
}

fn parse(comparison: &str) -> Option<impl Fn(&Backup) -> bool> {
    let is_operator = |character| "<>=!:".contains(character);
    let comparison = comparison.trim_matches([' ', '(', ')']);
    let (name, rest) = comparison.split_at(comparison.find(is_operator)?);
    let (operator, value) = rest.split_at(rest.find(|character| !is_operator(character))?);
    let (name, value) = (name.trim(), value.trim().trim_matches('"'));
    let value = match field(&Backup::default(), name)? {
        Field::Text(_) => Field::Text(value.to_owned()),
        Field::Number(_) => Field::Number(value.parse().ok()?),
        Field::Time(_) => {
            let time = humantime::parse_rfc3339_weak(&value.to_uppercase()).ok()?;
            Field::Time(time.duration_since(UNIX_EPOCH).ok()?.as_micros() as i64)
        }
    };
    let accepts: fn(Ordering) -> bool = match operator {
        "=" | ":" => Ordering::is_eq,
        "!=" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    };
    Some(move |backup: &Backup| match (field(backup, name), &value) {
        (Some(Field::Text(text)), Field::Text(part)) if operator == ":" => text.contains(part),
        (found, _) => found.is_some_and(|found| accepts(found.cmp(&value))),
    })
}

#[cfg(test)]
mod tests {
    use ostraca_proto::admin::timestamp;

    use super::*;

    #[test]
    fn backups_are_filtered_and_ordered() {
        let backup = |name: &str, day: i64, size_bytes| Backup {
            name: name.into(),
            start_time: Some(timestamp(day * 86_400_000_000)),
            size_bytes,
            ..Backup::default()
        };
        let names = |filter, order_by| {
            let all =
                vec![backup("daily-1", 1, 30), backup("Weekly", 2, 10), backup("daily-3", 3, 20)];
            select(all, filter, order_by)
                .map(|found| found.into_iter().map(|b| b.name).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(names("", "").unwrap(), "daily-3 Weekly daily-1");
        assert_eq!(names("name:DAILY", "size_bytes desc").unwrap(), "daily-1 daily-3");
        assert_eq!(
            names(r#"(size_bytes >= 20) AND (start_time < "1970-01-03T00:00:00Z")"#, "").unwrap(),
            "daily-1"
        );
        for (filter, order_by) in [("colour=red", ""), ("name:a OR name:b", ""), ("", "colour")] {
            assert!(names(filter, order_by).is_err());
        }
    }
}
