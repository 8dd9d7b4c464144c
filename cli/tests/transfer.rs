//! `export`, `import` and `copy`, as a user types them.

mod server;
mod typing;

use std::fs;
use std::process::Stdio;

use ostraca_client::{Client, mutations};
use tempfile::tempdir;

use server::{Server, ostraca};
use typing::assert_refused;

const FAMILIES: &str = "-f f:versions=2 -f n:sum";

/// Table `t` has binary keys, empty and awkward values, versions and a counter.
#[tokio::main]
async fn fill(server: &Server, rows: usize) {
    server.run(&format!("table create t {FAMILIES} --split row5"));
    let table = Client::connect(&server.address).table("t");
    let awkward: [&[u8]; 6] =
        [b"", b" ", b"\xff\0\\x41", b"a,b\t\"c\"\r\n", "\u{feff}é".as_bytes(), b"row_key"];
    let entry = |number: usize| {
        let text = awkward[number % awkward.len()];
        let row = if (1..awkward.len()).contains(&number) {
            text.to_vec()
        } else {
            format!("row{number}").into()
        };
        let versions = [0, 7000].map(|timestamp| mutations::set("f", text, timestamp, text));
        mutations::entry(
            row,
            [&versions[..], &[mutations::add("n", "hits", 1000, number as i64 - 3)]].concat(),
        )
    };
    for numbers in Vec::from_iter(0..rows).chunks(5000) {
        table.mutate_rows(numbers.iter().copied().map(entry).collect()).await.unwrap();
    }
}

#[test]
fn a_first_row_that_is_named_like_the_header_imports_back() {
    let (server, folder) = (Server::start(&["--store", "memory://"]), tempdir().unwrap());
    let dump = folder.path().join("dump").display().to_string();
    for step in ["table create t -f f", "table create u -f f", "put t row_key f:q=1"] {
        server.run(step);
    }
    server.run(&format!("export t {dump} --format csv"));
    server.run(&format!("import u {dump}"));
    assert_eq!(server.run("scan u"), server.run("scan t"));
}

#[tokio::test]
async fn an_endpoint_may_be_written_as_a_url() {
    let server = Server::start(&["--store", "memory://"]);
    let client = Client::connect(&format!("http://{}/", server.address));
    assert_eq!(client.list_tables().await, Ok(Vec::new()));
}

#[test]
fn an_export_in_any_format_imports_back_unchanged() {
    let (server, folder) = (Server::start(&["--store", "memory://"]), tempdir().unwrap());
    fill(&server, 50);
    let original = server.run("scan t");
    for format in ["parquet", "jsonl", "csv", "tsv"] {
        let dump = format!("{}/{format}", folder.path().display());
        assert!(
            server
                .run(&format!("export t {dump} --format {format}"))
                .starts_with("cells: 150, files: 1")
        );
        server.assert_fails(&format!("export t {dump}"), "is not empty");
        server.run(&format!("table create {format} {FAMILIES}"));
        assert_eq!(server.run(&format!("import {format} {dump}")), "records: 150, cells: 150\n");
        assert_eq!(server.run(&format!("scan {format}")), original, "{format}");
        fs::remove_file(format!("{dump}/_SUCCESS")).unwrap();
        server.assert_fails(&format!("import {format} {dump}"), "is unfinished");
    }
    assert_eq!(server.run("snapshot list").lines().count(), 1);

    let (some, choice) = (folder.path().join("some"), "--prefix row1 -c f --before 7000");
    server.run(&format!("export t {} --format jsonl {choice}", some.display()));
    let exported = fs::read_to_string(some.join("part-00000-0000.jsonl")).unwrap();
    assert_eq!(exported.lines().count(), 10);
    assert_eq!(exported, server.run(&format!("scan t --format jsonl {choice}")));
}

#[test]
fn a_snapshot_is_exported_with_no_server_but_an_unflushed_table_is_not() {
    let folder = tempdir().unwrap();
    let (store, dump) = (folder.path().join("store"), folder.path().join("dump"));
    let server = Server::start(&["--store", store.to_str().unwrap()]);
    fill(&server, 20);
    server.run("snapshot create t s");
    let expected = server.run("scan t --format jsonl");
    server.run("put t later f:q=1");
    drop(server);
    let export = |table| {
        ostraca()
            .args(["export", table, "--format", "jsonl"])
            .arg(&dump)
            .arg("--store")
            .arg(&store)
            .output()
            .unwrap()
    };
    assert_refused(export("t"), "may lack recent writes");
    assert!(export("t@s").status.success());
    assert_eq!(fs::read_to_string(dump.join("part-00000-0000.jsonl")).unwrap(), expected);
}

#[test]
fn a_bad_record_in_any_file_loads_nothing() {
    let (server, folder) = (Server::start(&["--store", "memory://"]), tempdir().unwrap());
    server.run("table create t -f f");
    let file = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        format!("{}/{name}", folder.path().display())
    };
    let (good, also) =
        (file("A.CSV", "id;x\nb;1\na;2\n"), file("b.ndjson", r#"{"id": "a", "x": 3}"#));
    let import =
        |files: &str| format!("import t {good} {files} --key id --family f --timestamp 1000");
    server
        .assert_fails(&import(&file("c.csv", "id,x\nc,1\nd\n")), "c.csv: line 3: it has 1 fields");
    server.assert_fails(
        &import(&file("d.csv", &format!("id,x\n\n{},1\n", "k".repeat(5000)))),
        "d.csv: line 3: the key is 5000 bytes",
    );
    server.assert_fails(&import(&file("e.xlsx", "")), "give --format");
    server.assert_fails(&format!("import t {good} --key id --family g"), "family not found");
    server.assert_fails(
        &format!("import t {} --key id --family f --replace --yes", file("f.csv", "")),
        "no records",
    );
    assert_eq!(server.run("scan t"), "");
    assert_eq!(server.run(&import(&also)), "records: 3, cells: 3\n");
    assert_eq!(server.run("scan t"), "a\tf:x\t1000\t3\nb\tf:x\t1000\t1\n");
}

#[test]
fn text_for_an_aggregate_family_is_stored_as_a_number() {
    let (server, folder) = (Server::start(&["--store", "memory://"]), tempdir().unwrap());
    server.run("table create t -f n:max");
    let file = folder.path().join("n.csv");
    let import = format!("import t {} --key id --family n", file.display());
    fs::write(&file, "id,day\na,20240101\nb,tomorrow\n").unwrap();
    server.assert_fails(&import, "line 3: aggregate family n holds only integers");
    fs::write(&file, "id,day\na,20240101\n").unwrap();
    server.run(&import);
    assert_eq!(server.attempt("scan t --format raw").stdout, 20_240_101_i64.to_be_bytes());
}

#[test]
fn a_snapshot_is_copied_with_its_own_schema_and_whole_if_the_last_try_was_dropped() {
    let (server, folder) = (Server::start(&["--store", "memory://"]), tempdir().unwrap());
    fill(&server, 20);
    server.run("snapshot create t s");
    server.run("table alter t --drop n --update f:versions=1 --yes");
    let (state, name) = (folder.path().join("state"), |id| {
        format!("{} projects/local/instances/local/tables/{id}", server.address)
    });
    let nearly_done = serde_json::json!({ "sides": [name("t@s"), name("u")], "rows": 19, "left": [["row9", null]] });
    fs::write(&state, nearly_done.to_string()).unwrap();
    assert_eq!(server.run(&format!("copy t@s u --state {}", state.display())), "rows: 20\n");
    assert_eq!(server.run("scan u"), server.run("scan t@s"));
}

#[test]
fn a_copy_that_is_killed_carries_on_and_counts_nothing_twice() {
    let [from, to] = [(); 2].map(|()| Server::start(&["--store", "memory://"]));
    let folder = tempdir().unwrap();
    fill(&from, 12_000);
    let state = folder.path().join("state");
    let copy = format!("copy t --to {} --state {}", to.address, state.display());
    let mut first = ostraca()
        .args(copy.split(' '))
        .args(["--endpoint", &from.address])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while to.attempt("scan t --limit 1").stdout.is_empty() {
        assert!(first.try_wait().unwrap().is_none());
    }
    first.kill().and_then(|()| first.wait()).unwrap();
    assert_eq!(from.run(&copy), "rows: 12000\n");
    for command in ["scan t", "table describe t"] {
        assert!(to.run(command) == from.run(command), "{command}");
    }
    assert!(!state.exists());
    from.assert_fails(&copy, "already exists");
}
