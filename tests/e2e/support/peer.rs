//! perf as a recorder.

use std::path::Path;
use std::process::Command;

use xtask::shell::Run as _;

use super::{Place, Run};

impl Run {
    /// A folder in which `./perf` runs that version, also in a guest.
    pub fn with_perf(version: &str, place: Place) -> Self {
        let (run, launcher) = (Self::new(), xtask::tools::perf(version).unwrap());
        let root = xtask::tools::perf_root(version).unwrap();
        let mut script = std::fs::read_to_string(launcher).unwrap();
        if place.kernel().is_some() {
            // It takes along only the libraries that it loads.
            let listing = script.replace("--library-path", "--list --library-path");
            let listing = Command::new("sh").args(["-c", &listing]).read().unwrap();
            let words = listing.split_whitespace().chain(script.split('\''));
            for file in words
                .filter_map(|word| Path::new(word).strip_prefix(&root).ok())
                .filter(|file| root.join(file).is_file())
            {
                let copy = run.path("peer").join(file);
                std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
                std::fs::copy(root.join(file), copy).unwrap();
            }
            script = script.replace(root.to_str().unwrap(), run.path("peer").to_str().unwrap());
        }
        std::fs::write(run.path("perf"), script).unwrap();
        Command::new("chmod").arg("+x").arg(run.path("perf")).run().unwrap();
        run
    }
}
