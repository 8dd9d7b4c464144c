//! Runs client commands against a server.

use std::process::Output;

use crate::server::{Server, ostraca};

impl Server {
    /// Arguments are separated by spaces; `~` within one stands for a space.
    pub fn attempt(&self, line: &str) -> Output {
        let arguments = line.split(' ').map(|word| word.replace('~', " "));
        ostraca().args(arguments).args(["--endpoint", &self.address]).output().unwrap()
    }

    pub fn run(&self, line: &str) -> String {
        let output = self.attempt(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn assert_fails(&self, line: &str, cause: &str) {
        assert_refused(self.attempt(line), cause);
    }
}

pub fn assert_refused(output: Output, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains(cause),
        "wanted {cause:?}, got {message:?}"
    );
}
