//! Processes that end with the test that started them.

use super::eventually;
use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub struct Background {
    child: Child,
    log: PathBuf,
}

impl Background {
    /// Both of its streams go to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let child = child
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}; tests/run installs it", command.get_program()));
        Self { child, log: log.to_owned() }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        super::until(&format!("`{text}` in the log"), || self.log().contains(text));
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process to end", || self.child.try_wait().unwrap()).code()
    }

    /// Sends SIGTERM and gives the exit code.
    pub fn terminate(&mut self) -> Option<i32> {
        self.signal("TERM");
        self.exit_code()
    }

    pub fn signal(&self, name: &str) {
        succeed(Command::new("sh").args(["-c", "kill -$0 \"$1\"", name, &self.child.id().to_string()]));
    }

    #[track_caller]
    pub fn wait_for_times(&self, text: &str, times: usize) {
        super::until(&format!("`{text}` {times} times in the log"), || self.log().matches(text).count() >= times);
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!("--- {}", self.log.display());
            last.iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}

/// Runs a command that must succeed, and gives its output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}; tests/run installs it", command.get_program()));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Someone else may take it before it is used, so servers that are given one try again if they fail to start.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
