//! A script in the background, which waits in `"$@"` until it is ended.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::stage::Stage;

pub struct Background {
    child: Child,
    log: PathBuf,
}

impl Background {
    pub fn start(stage: &Stage, name: &str, script: &str) -> Result<Self> {
        let path = |suffix| stage.scratch.path().join(format!("{name}.{suffix}"));
        let wait = format!("sh -c ': >{}; exec cat'", path("ready").display());
        let script = format!("exec >{name}.log 2>&1; set -- {wait}\n{script}");
        let child = stage.shell(&script).stdin(Stdio::piped()).spawn()?;
        let mut this = Self { child, log: path("log") };
        while fs::remove_file(path("ready")).is_err() {
            ensure!(this.child.try_wait()?.is_none(), "`{script}` failed:\n{}", this.printed()?);
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(this)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn printed(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?)
    }

    /// Returns what it printed.
    pub fn end(mut self) -> Result<String> {
        ensure!(self.child.wait()?.success(), "a script failed:\n{}", self.printed()?);
        self.printed()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.child.wait();
    }
}
