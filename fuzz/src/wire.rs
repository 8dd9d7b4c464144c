//! Requests, from bytes to checked values; and the rows of a read, both ways. The first byte of
//! an input says which.

use bytes::Bytes;
use ostraca_model::filter::Evaluator;
use ostraca_model::{
    Aggregator, Cell, Error, FamilySettings, ModifyRule, Result, RowSink, Schema, SchemaChange,
    VersionRule,
};
use ostraca_proto::admin::{ColumnFamily, encode_family, parse_family};
use ostraca_proto::codec::{AsProtobuf, Encoding};
use ostraca_proto::data::*;
use ostraca_proto::rows::{Answer, Call};
use prost::Message;

pub fn run(input: &[u8]) -> bool {
    let Some((kind, message)) = input.split_first() else { return false };
    let checks = [read, mutate, check, modify, family, chunks, pipe_call, pipe_answer];
    checks[usize::from(*kind) % checks.len()](message).is_ok()
}

/// Also checks that a message can be passed on to another node unchanged.
fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T> {
    let decode = |bytes: Vec<u8>| <AsProtobuf as Encoding<T>>::decode(bytes.into());
    let message = decode(bytes.to_vec()).map_err(Error::invalid)?;
    let encoded = message.encode_to_vec();
    assert_eq!(encoded.len(), message.encoded_len());
    assert_eq!(decode(encoded.clone()).unwrap().encode_to_vec(), encoded);
    Ok(message)
}

fn schema() -> Schema {
    let sum = FamilySettings { rule: None, aggregator: Some(Aggregator::Sum) };
    let families = [("f", FamilySettings::default()), ("sum", sum)];
    let changes =
        families.map(|(name, settings)| SchemaChange::CreateFamily(name.into(), settings));
    Schema::default().changed(&changes).unwrap()
}

fn cell<'a>(qualifier: &'a [u8], value: &'a [u8]) -> Cell<'a> {
    Cell { row: b"row", family: "f", qualifier, timestamp: 1000, value, label: None }
}

/// Runs a filter over one row, and reads back what it passes.
fn apply(filter: Option<RowFilter>) -> Result<()> {
    check_nesting("filter", filter.as_ref())?;
    let mut evaluator = Evaluator::new(&parse_filter("filter", filter)?, &schema(), 0)?;
    let (mut encoder, mut passed) = (ChunkEncoder::new(Dialect::WholeRows), 0);
    evaluator.start_row();
    loop {
        for (column, qualifier) in (1..).zip([b"a", b"b"]) {
            passed += evaluator.offer(cell(qualifier, b"value"), column, &mut encoder)?.0;
        }
        if !evaluator.is_probing() {
            break;
        }
        evaluator.restart_row();
    }
    if passed > 0 {
        encoder.end_row();
        let rows = ChunkDecoder::default().decode(encoder.next_message().unwrap()).unwrap();
        assert_eq!(rows[0].cells.len(), passed);
    }
    Ok(())
}

fn read(bytes: &[u8]) -> Result<()> {
    let request: ReadRowsRequest = decode(bytes)?;
    parse_row_set(request.rows)?;
    apply(request.filter)
}

fn mutate(bytes: &[u8]) -> Result<()> {
    let request: MutateRowsRequest = decode(bytes)?;
    check_entries(&request.entries, &schema(), 0).map(drop).map_err(|(_, error)| error)
}

fn check(bytes: &[u8]) -> Result<()> {
    let request: CheckAndMutateRowRequest = decode(bytes)?;
    parse_mutations("true_mutations", &request.true_mutations)?;
    apply(request.predicate_filter)
}

fn modify(bytes: &[u8]) -> Result<()> {
    let rules = parse_rules(decode::<ReadModifyWriteRowRequest>(bytes)?.rules)?;
    ModifyRule::check_all(&rules, &schema())?;
    let mut value = Vec::new();
    rules.iter().try_for_each(|rule| rule.apply(&mut value))
}

fn family(bytes: &[u8]) -> Result<()> {
    let settings = parse_family(decode::<ColumnFamily>(bytes)?)?;
    assert_eq!(parse_family(encode_family(&settings)), Ok(settings));
    Ok(())
}

fn chunks(bytes: &[u8]) -> Result<()> {
    let mut decoder = ChunkDecoder::default();
    decoder.decode(Encoded(Bytes::copy_from_slice(bytes)))?;
    decoder.finish()
}

fn pipe_call(bytes: &[u8]) -> Result<()> {
    decode::<Call>(bytes).map(drop)
}

fn pipe_answer(bytes: &[u8]) -> Result<()> {
    decode::<Answer>(bytes).map(drop)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let filter = RowFilter::from;
    let filters = vec![
        filter(FilterKind::PassAll(true)),
        filter(FilterKind::Condition(Box::new(Condition {
            predicate_filter: Some(filter(FilterKind::StripValue(true))),
            true_filter: Some(filter(FilterKind::PassAll(true))),
            false_filter: None,
        }))),
    ];
    let filter = Some(filter(FilterKind::Interleave(Filters { filters })));
    let rows = Some(RowSet { row_keys: vec!["row".into()], row_ranges: vec![Default::default()] });
    let set = mutation::SetCell { family_name: "f".into(), ..Default::default() };
    let mutations = vec![mutation::Mutation::SetCell(set).into()];
    let entry = MutateRowsEntry { row_key: "row".into(), mutations, idempotency: None };
    let rule = ReadModifyWriteRule {
        family_name: "f".into(),
        column_qualifier: "q".into(),
        rule: Some(read_modify_write_rule::Rule::IncrementAmount(1)),
    };
    let rule_of_family = VersionRule::Union(vec![VersionRule::MaxVersions(1)]);
    let mut encoder = ChunkEncoder::new(Dialect::WholeRows);
    encoder.cell(&cell(b"q", b"value")).unwrap();
    encoder.end_row();
    let messages = [
        ReadRowsRequest { rows, filter: filter.clone(), ..Default::default() }.encode_to_vec(),
        MutateRowsRequest { entries: vec![entry], ..Default::default() }.encode_to_vec(),
        CheckAndMutateRowRequest { predicate_filter: filter, ..Default::default() }.encode_to_vec(),
        ReadModifyWriteRowRequest { rules: vec![rule], ..Default::default() }.encode_to_vec(),
        encode_family(&FamilySettings { rule: Some(rule_of_family), aggregator: None })
            .encode_to_vec(),
        encoder.next_message().unwrap().0.into(),
        Call { id: 1, table: 1, work: None }.encode_to_vec(),
        Answer { id: 1, outcome: None }.encode_to_vec(),
    ];
    (0..).zip(messages).map(|(kind, message)| [vec![kind], message].concat()).collect()
}
