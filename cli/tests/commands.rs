//! The command line, as a user types it.

mod server;
mod typing;

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use server::{Server, ostraca};
use typing::assert_refused;

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn rows_are_written_read_and_deleted() {
    let server = Server::start(&["--store", "memory://"]);
    server.run("table create t -f f:versions=2 -f g --split m");
    for (timestamp, value) in [(1000, "old"), (2000, "mid"), (3000, "a=b:c~é")] {
        server.run(&format!("put t a f:q={value} --timestamp {timestamp}"));
    }
    server.run("put t z f:q=1 g:=2 --timestamp 0");

    assert_eq!(server.run("get t a"), "a\tf:q\t3000\ta=b:c é\na\tf:q\t2000\tmid\n");
    assert_eq!(server.run("get t a z --versions 1 -c f -c f:q --format raw"), "a=b:c é1");
    assert_eq!(
        server.run("scan t --reverse --limit 1 -c g --format jsonl"),
        "{\"row_key\":\"z\",\"family\":\"g\",\"qualifier\":\"\",\"timestamp_micros\":0,\"value\":\"2\"}\n"
    );
    assert_eq!(server.run("scan t --start b --end z"), "");
    server.run("delete t z f:q");
    assert_eq!(server.run("scan t --prefix z"), "z\tg:\t0\t2\n");
    server.run("delete t z");
    server.assert_fails("get t z", "no cells found");
    server.assert_fails("delete t", "required");
    server.assert_fails("delete t --prefix= --yes", "non-empty");
    server.assert_fails("put t a f:q=1 h:q=2", "column family not found: \"h\"");
    server.assert_fails("put t a f=1", "FAMILY:QUALIFIER=VALUE");
    assert_eq!(server.run("scan t --format raw"), "a=b:c émid");
    server.run("delete t --all --yes");
    assert_eq!(server.run("scan t"), "");
}

#[test]
fn tables_groups_and_snapshots_are_managed() {
    let server = Server::start(&["--store", "memory://"]);
    server.run("table create t -f f -f gone");
    server.run("table alter t --drop gone --add n:sum --update f:versions=1~or~age=7d --yes");
    assert_eq!(
        words(&server.run("table describe t")),
        "FAMILY TYPE RULE f bytes versions=1 or age=7d n sum keep all"
    );
    server.run("group set t hot -f f --in-memory --compression zstd");
    assert!(
        words(&server.run("group set t hot --block-size 64KiB"))
            .ends_with("hot 64.0 KiB zstd true true f")
    );
    server.run("group drop t hot");
    assert!(
        words(&server.run("group list t")).ends_with("FAMILIES default 4.0 KiB lz4 true false f n")
    );

    server.run("put t a f:q=before");
    server.run("snapshot create t s --expire-in 1h");
    assert!(server.run("snapshot expire s --never").contains("never"));
    server.run("delete t a");
    server.run("compact t --major");
    server.run("gc");
    server.assert_fails("put t@s a f:q=x", "read-only");
    server.run("snapshot restore s copy");
    server.run("snapshot rollback t s --yes");
    server.run("table drop copy --yes");
    assert_eq!(server.run("table list"), "TABLE\nt\n");
    server.run("table undelete copy");
    for table in ["t", "t@s", "copy"] {
        assert_eq!(server.run(&format!("scan {table} --format raw")), "before");
    }
    server.run("snapshot delete s --yes");
    assert_eq!(server.run("snapshot list").lines().count(), 1);
    server.run("table drop copy --yes");
    server.run("table create copy");
    server.assert_fails("table drop copy --purge --yes", "both a live table and a deleted one");
    server.run("table drop copy --yes");
    server.run("table drop copy --purge --yes");
    server.assert_fails("table undelete copy", "no deleted table");

    let status: serde_json::Value = serde_json::from_str(&server.run("status --json")).unwrap();
    assert_eq!(status["master"], *server.address);
    assert_eq!(status["servers"][0]["tablets"], 1);
    assert_eq!(server.run("table list --instance other --format jsonl"), "");
}

#[test]
fn sigterm_flushes_and_exits_with_zero() {
    let folder = tempfile::tempdir().unwrap();
    let store = ["--store", folder.path().to_str().unwrap()];
    let mut server = Server::start(&store);
    server.run("table create t -f f");
    server.run("put t a f:q=kept");
    kill_process(Pid::from_child(&server.process), Signal::TERM).unwrap();
    assert!(server.process.wait().unwrap().success());
    server.assert_fails("status", "cannot connect to 127.0.0.1");

    std::fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert_eq!(Server::start(&store).run("scan t --format raw"), "kept");
}

fn serve() -> Command {
    let mut command = ostraca();
    command.arg("serve").env("OSTRACA_LISTEN", "127.0.0.1:0").env("OSTRACA_STORE", "memory://");
    command
}

#[test]
fn settings_come_from_flags_then_variables_then_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ostraca.toml");
    let with_file = |text: &str| {
        std::fs::write(&path, text).unwrap();
        let mut command = serve();
        command.arg("--config").arg(&path);
        command
    };
    // As an editor on Windows saves it.
    let file = "\u{feff}# settings\r\nmemory = \"1MiB\"\r\n";
    assert_refused(with_file(file).output().unwrap(), "--memory is 1.0 MiB");
    assert_refused(with_file(file).env("OSTRACA_MEMORY", "2MiB").output().unwrap(), "is 2.0 MiB");
    assert_refused(
        with_file(file).env("OSTRACA_MEMORY", "2MiB").arg("--memory=3MiB").output().unwrap(),
        "is 3.0 MiB",
    );
    assert_refused(with_file("memroy = 1").output().unwrap(), "unknown field `memroy`");
    assert_refused(
        serve().arg("--store=ftp://x").output().unwrap(),
        "cannot open the store ftp://x",
    );
    assert_refused(serve().arg("--store=").output().unwrap(), "cannot open the store");
    assert_refused(serve().arg("--listen=0.0.0.0:0").output().unwrap(), "not a loopback address");
}

#[test]
fn rows_are_counted_incremented_and_chosen_by_pattern_and_time() {
    let server = Server::start(&["--store", "memory://"]);
    server.run("table create t -f f");
    server.run("put t a f:name=Ada f:nick=A --timestamp 2024-05-01T12:00:00Z");
    server.run("put t b f:name=Bob --timestamp 1000");
    assert_eq!(
        [server.run("increment t c f:n"), server.run("increment t c f:n -5")],
        ["1\n", "-4\n"]
    );
    for (choice, rows) in [
        ("--start a", 3),
        ("--column-regex n..e", 2),
        ("--key-regex [bc]", 2),
        ("--value-regex A", 1),
        ("--before 2000", 1),
    ] {
        assert_eq!(server.run(&format!("count t {choice}")), format!("{rows}\n"), "{choice}");
    }
    assert_eq!(
        words(
            &server
                .run("get t a b --column-regex na.* --since 2024-05-01T00:00:00Z --format table")
        ),
        "ROW COLUMN TIME VALUE a f:name 2024-05-01T12:00:00.000Z Ada"
    );
    assert_eq!(
        server.run("table describe t --format jsonl"),
        "{\"family\":\"f\",\"type\":\"bytes\",\"rule\":\"keep all\"}\n"
    );
}

#[test]
fn what_is_printed_can_be_typed_back() {
    let server = Server::start(&["--store", "memory://"]);
    server.run("table create t -f f");
    server.run(r"put t \xff\n\\ f:a\x3db=\x00\t --timestamp 0");
    let line = server.run("scan t");
    assert_eq!(line, "\\xff\\n\\\\\tf:a=b\t0\t\\x00\\t\n");
    assert_eq!(
        server.run(&format!("get t {} --format raw", line.split('\t').next().unwrap())),
        "\0\t"
    );
    server.assert_fails(r"get t C:\dir", "write a backslash as");
}

#[test]
fn nothing_is_destroyed_without_consent() {
    let server = Server::start(&["--store", "memory://"]);
    for line in ["table create t -f f", "snapshot create t s", "put t a f:q=1"] {
        server.run(line);
    }
    for line in [
        "table drop t",
        "table drop t --purge",
        "table alter t --drop f",
        "table alter t --update f:age=1ms",
        "delete t --all",
        "delete t --prefix a",
        "snapshot rollback t s",
        "snapshot delete s",
        "discard t data/1-0.sst",
        "import t rows.csv --replace",
        "token revoke app",
    ] {
        server.assert_fails(line, "add --yes");
    }
    assert_eq!([server.run("count t"), server.run("count t@s")], ["1\n", "0\n"]);
    let script = ostraca().args(["completions", "bash"]).output().unwrap().stdout;
    assert!(String::from_utf8(script).unwrap().contains("--cluster-admin"));
}
