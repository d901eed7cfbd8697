//! Running a command as a user would.

use std::process::{Command, Stdio};

use tokio::io::AsyncWriteExt;

use crate::within_timeout;

/// What a finished command printed.
#[derive(Debug)]
#[must_use = "check it with `success` or `failure`"]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Output {
    /// Runs the command with `input` on its standard input.
    pub async fn of(command: Command, input: &str) -> Self {
        let description = format!("{:?} {:?}", command.get_program(), command.get_args());
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.kill_on_drop(true).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run {description}: {error}"));
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let feed = async move { stdin.write_all(input.as_bytes()).await };
        let finished = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = within_timeout(&description, finished).await.expect("a child's output");
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            command: description,
        }
    }

    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.code == Some(0), "{} failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts that the command failed, and returns all that it printed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(self.code != Some(0), "{} succeeded:\n{}", self.command, self.stdout);
        self.stdout + &self.stderr
    }
}
