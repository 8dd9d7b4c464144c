use std::io::{Cursor, Write};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_cast::cast;
use arrow_schema::DataType;

use super::input::{Compression, decompress};
use super::lines::BUFFER_BYTES;
use super::*;

/// Each cell as `line key qualifier=value`, and how many records there were.
fn cells_of(bytes: impl Read, format: Format) -> Result<(Vec<String>, u64)> {
    let import = Import {
        rows: Some(("id".into(), "f".into())),
        timestamp_micros: None,
        format: None,
        no_quotes: false,
        replace: false,
        buckets: OpenOptions::default(),
        progress: ProgressBar::hidden(),
    };
    let mut cells = Vec::new();
    let records =
        import.read_text(bytes, format, &mut |batch| {
            let columns = Vec::from_iter(
                batch.columns().iter().map(|column| cast(column, &DataType::Utf8).unwrap()),
            );
            let text = |column: usize, at| columns[column].as_string::<i32>().value(at);
            let lines = batch.column(5).as_primitive::<Int64Type>().values().iter().enumerate();
            cells.extend(lines.map(|(at, line)| {
                format!("{line} {} {}={}", text(0, at), text(2, at), text(3, at))
            }));
            Ok(())
        })?;
    Ok((cells, records))
}

fn csv(text: &str) -> Vec<String> {
    cells_of(text.as_bytes(), Format::Csv).unwrap().0
}

fn compress(bytes: &[u8], compression: Compression) -> Vec<u8> {
    let mut out = Vec::new();
    let mut writer: Box<dyn Write> = match compression {
        Compression::Gzip => Box::new(flate2::write::GzEncoder::new(&mut out, Default::default())),
        Compression::Zstd => Box::new(zstd::Encoder::new(&mut out, 1).unwrap().auto_finish()),
        Compression::Bzip2 => {
            Box::new(bzip2::write::BzEncoder::new(&mut out, bzip2::Compression::fast()))
        }
    };
    let (first, second) = bytes.split_at(bytes.len() / 2);
    // A flush ends a block.
    writer
        .write_all(first)
        .and_then(|()| writer.flush())
        .and_then(|()| writer.write_all(second))
        .unwrap();
    drop(writer);
    out
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

const COMPRESSIONS: [Compression; 3] = [Compression::Gzip, Compression::Zstd, Compression::Bzip2];
const CSV: &str = "id,v\r\na,\"x\r\n\r\n\"\"é\"\"\"\r\n\r\nb,2\rc,\"\n\"\nd,🦀";
const CSV_CELLS: [&str; 4] = ["2 a v=x\r\n\r\n\"é\"", "6 b v=2", "7 c v=\n", "9 d v=🦀"];
const JSONL: &str = "{\"id\":1,\"v\":\"x\\n\"}\r\n\r\n{\"id\":\"b\",\"v\":1.50}\r{\"v\":[1, {}],\"id\":\"é\",\"w\":null}\n";
const JSONL_CELLS: [&str; 3] = ["1 1 v=x\n", "3 b v=1.50", "4 é v=[1, {}]"];

#[test]
fn each_record_counts_once_wherever_a_read_a_block_or_a_stream_ends() {
    for (format, text, expected) in
        [(Format::Csv, CSV, &CSV_CELLS[..]), (Format::Jsonl, JSONL, &JSONL_CELLS)]
    {
        for bytes in [text.as_bytes().to_vec(), utf16(text)] {
            for (before, after) in (0..=bytes.len()).map(|cut| bytes.split_at(cut)) {
                let streams =
                    |by| Cursor::new([compress(before, by), compress(after, by)].concat());
                let packed = COMPRESSIONS
                    .map(|by| cells_of(decompress(streams(by), Some(by)).unwrap(), format));
                for found in packed.into_iter().chain([cells_of(before.chain(after), format)]) {
                    let (cells, records) = found.unwrap();
                    assert_eq!(cells, expected, "cut at {}", before.len());
                    assert_eq!(records, expected.len() as u64);
                }
            }
        }
    }
}

#[test]
fn each_record_counts_once_wherever_the_buffer_ends() {
    for shift in 0..CSV.len() + 8 {
        let padded = CSV.replacen("v", &format!("v{}", " ".repeat(BUFFER_BYTES - shift)), 1);
        assert_eq!(csv(&padded), CSV_CELLS, "shifted by {shift}");
    }
}

#[test]
fn a_compressed_file_that_is_cut_short_is_an_error() {
    for by in COMPRESSIONS {
        let whole = compress(CSV.as_bytes(), by);
        for length in 1..whole.len() {
            let bytes = decompress(Cursor::new(whole[..length].to_vec()), Some(by)).unwrap();
            assert!(cells_of(bytes, Format::Csv).is_err(), "{length} of {}", whole.len());
        }
    }
}

#[test]
fn files_as_people_save_them_read_alike() {
    for (text, line) in [
        ("\u{feff}id,name,n\n007,\"Ada, A\",\n", 2),
        ("id;name;n\n007;Ada, A;\n;;\n", 2),
        ("sep=;\nid;name;n\n007;Ada, A;", 3),
        ("n\tid\tname\r\t007\tAda, A\r", 2),
        ("Staff \"list,,\nid\n,,\n id , name,n,,\n\n007,\"Ada, A\",\"\",,,\n \n", 6),
    ] {
        assert_eq!(csv(text), [format!("{line} 007 name=Ada, A")], "{text:?}");
    }
}

#[test]
fn a_bad_record_names_its_line_and_its_cause() {
    let cases: [(Format, &[u8], &str); 15] = [
        (
            Format::Csv,
            "id,a,b\n1,2,3\n\u{feff}b,id,a\n".as_bytes(),
            "line 3: it looks like a second header",
        ),
        (Format::Csv, b"ID,language\n1,en\n2,id\n", "line 1: the column is named \"ID\""),
        (Format::Csv, b"id,v\r\"a\r\",1\rb,2,3\r", "line 4: it has 3 fields"),
        (Format::Csv, b"id,v,w\na,1", "line 2: it has 2 fields"),
        (Format::Csv, b"id,v\na,\"1\nb,2\n", "line 2: a quote is never closed"),
        (Format::Csv, b"id,v\na,\"1\nb,\"2\"\n", "line 2: field 2 goes on after"),
        (Format::Tsv, b"id\tv\na\t\"Hi\" she said\n", "line 2: field 2 goes on after"),
        (Format::Csv, b"id,v\n\n,1\n", "line 3: the key, id, is empty"),
        (Format::Csv, b"id,v\na,caf\xe9\n", "line 2: it is not UTF-8"),
        (Format::Csv, b"id,v\na,1\nid,v\n", "line 3: it looks like a second header"),
        (Format::Csv, b"id,v,v\n", "line 1: two columns are named"),
        (Format::Csv, b",id,v\n0,a,1\n", "line 2: field 1 has a value"),
        (Format::Csv, b"key,v\n", "no header has the column \"id\""),
        (Format::Jsonl, b"{\"id\":1}\n{\"v\":1}", "line 2: it has no member \"id\""),
        (Format::Jsonl, b"\n{\"id\":1,", "line 2: EOF"),
    ];
    for (format, bytes, expected) in cases {
        let message = format!("{:#}", cells_of(bytes, format).unwrap_err());
        assert!(message.starts_with(expected), "{message}");
    }
}
