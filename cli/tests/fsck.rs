//! Finding damage in a real store, and the ways back from it.

mod server;

use std::fs;
use std::path::Path;

use server::{Server, ostraca};

/// Whether it succeeded, and all that it printed.
fn run(arguments: &str, target: [&str; 2]) -> (bool, String) {
    let output = ostraca().args(arguments.split(' ')).args(target).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn flip_a_bit(path: &Path) {
    let mut content = fs::read(path).unwrap();
    content[5] ^= 1;
    fs::write(path, content).unwrap();
}

#[test]
fn a_running_node_sees_a_good_copy_that_is_put_back() {
    for (has_disk_cache, is_in_memory) in [(false, false), (true, false), (false, true)] {
        let folder = tempfile::tempdir().unwrap();
        let [store, cache, copy] = ["store", "cache", "copy"].map(|name| folder.path().join(name));
        let flags = ["--store", store.to_str().unwrap(), "--cache-dir", cache.to_str().unwrap()];
        let start = || Server::start(&flags[..if has_disk_cache { 4 } else { 2 }]);
        let server = start();
        let group = format!("group set t default --in-memory={is_in_memory}");
        for step in ["table create t -f f", &group, "put t b f:q=1", "flush t"] {
            let (has_succeeded, printed) = run(step, ["--endpoint", &server.address]);
            assert!(has_succeeded, "{step}: {printed}");
        }
        drop(server);
        let file = store.join("data/1-0.sst");
        fs::copy(&file, &copy).unwrap();
        flip_a_bit(&file);

        let server = start();
        let command = |arguments: &str| run(arguments, ["--endpoint", &server.address]);
        assert!(command("get t b").1.contains("is damaged"));
        fs::rename(&copy, &file).unwrap();
        assert!(command("discard t data/1-0.sst --yes").1.contains("is not damaged"));
        assert_eq!(command("get t b --format raw"), (true, "1".to_owned()));
    }
}

#[test]
fn damage_is_named_with_its_rows_and_fails_only_their_reads() {
    let folder = tempfile::tempdir().unwrap();
    let store = ["--store", folder.path().to_str().unwrap()];
    let fsck = || run("fsck", store);
    assert!(fsck().1.contains("there is no store at"));
    let server = Server::start(&store);
    let command = |arguments: &str| run(arguments, ["--endpoint", &server.address]);
    for step in [
        "table create t -f f",
        "put t b f:q=1",
        "put t d f:q=2",
        "flush t",
        "put t x f:q=3",
        "flush t",
        "put t y f:q=4",
        "put t z f:q=5",
    ] {
        assert!(command(step).0, "{step}");
    }
    fs::write(folder.path().join("data/9-9.sst"), "stray").unwrap();
    let leak = "leaked, and safe to delete: data/9-9.sst (5 B)";
    assert_eq!(
        fsck(),
        (true, format!("{leak}\nthe store is whole; SSTables read: 2, logs read: 1\n"))
    );

    flip_a_bit(&folder.path().join("data/1-0.sst"));
    let (is_whole, report) = fsck();
    assert!(
        !is_whole
            && report.contains("data/1-0.sst is damaged")
            && report.contains(r#"rows from "b" to "d" of"#),
        "{report}"
    );
    assert!(command("get t b").1.contains("data/1-0.sst is damaged"));
    assert_eq!(command("get t x --format raw"), (true, "3".to_owned()));

    assert!(command("discard t data/1-1.sst --yes").1.contains("is not damaged"));
    assert!(command("discard t data/7-7.sst --yes").1.contains("has no file"));
    assert!(command("discard t data/1-0.sst --yes").0 && fsck().0);
    assert_eq!(command("scan t --format raw"), (true, "345".to_owned()));

    drop(server);
    for object in ["log/1/0", "root"] {
        flip_a_bit(&folder.path().join(object));
        let (is_whole, report) = fsck();
        assert!(!is_whole && report.contains(&format!("{object} is damaged")), "{report}");
    }
}
