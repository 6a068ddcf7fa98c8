//! Other programs, for a script to run.

use std::path::Path;
use std::process::Command;

use xtask::shell::Run as _;

use super::{Place, Run};

impl Run {
    /// A folder in which `./perf` runs that version, also in a guest.
    pub fn with_perf(version: &str, place: Place) -> Self {
        let (launcher, root) = (xtask::tools::perf(version), xtask::tools::perf_root(version));
        Self::new().with_program("perf", &launcher.unwrap(), &root.unwrap(), place)
    }

    /// The same for any program that lies unpacked under `root`.
    pub fn with_program(self, name: &str, launcher: &Path, root: &Path, place: Place) -> Self {
        let mut script = std::fs::read_to_string(launcher).unwrap();
        if place.kernel().is_some() {
            // It takes along only the libraries that it loads.
            let listing = script.replace("--library-path", "--list --library-path");
            let listing = Command::new("sh").args(["-c", &listing]).read().unwrap();
            let words = listing.split_whitespace().chain(script.split('\''));
            for file in words
                .filter_map(|word| Path::new(word).strip_prefix(root).ok())
                .filter(|file| root.join(file).is_file())
            {
                let copy = self.path("peer").join(file);
                std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
                std::fs::copy(root.join(file), copy).unwrap();
            }
            script = script.replace(root.to_str().unwrap(), self.path("peer").to_str().unwrap());
        }
        std::fs::write(self.path(name), script).unwrap();
        Command::new("chmod").arg("+x").arg(self.path(name)).run().unwrap();
        self
    }
}
