//! Runs the real binary, on loopback, for the tests beside this folder.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

pub struct Server {
    pub process: Child,
    pub address: String,
}

/// The binary, with none of the caller's settings.
pub fn ostraca() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    command.env_clear().env("OSTRACA_LOG", "error");
    command
}

impl Server {
    /// Returns once the server says that it is serving.
    pub fn start(arguments: &[&str]) -> Self {
        let mut command = ostraca();
        command.args(["serve", "--listen", "127.0.0.1:0"]).args(arguments);
        let mut server = Self {
            process: command.stdout(Stdio::piped()).spawn().unwrap(),
            address: String::new(),
        };
        let mut line = String::new();
        BufReader::new(server.process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("export BIGTABLE_EMULATOR_HOST=");
        server.address = address.expect("the server did not start").to_owned();
        server
    }
}

/// Sends SIGKILL.
impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
