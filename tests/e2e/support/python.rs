//! Judges that come as Python packages.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use xtask::shell::Run as _;

use super::Run;

impl Run {
    /// Runs `program` in the folder, with the packages in `site`. The last line that it prints is JSON.
    pub fn python(&self, site: &Path, program: &str, arguments: &[&str]) -> Value {
        let mut python = Command::new("python3");
        python
            .args(["-B", "-c", program])
            .args(arguments)
            .env("PYTHONPATH", site)
            .current_dir(self.folder());
        serde_json::from_str(python.read().unwrap().lines().last().unwrap()).unwrap()
    }
}
