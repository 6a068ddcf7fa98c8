//! The types that describe a known server or a language's runtime.

use std::path::PathBuf;

use anyhow::Result;

use crate::programs::uprobes::points::Label;
use crate::programs::uprobes::sites::Sites;

/// A callback that says whether a stack has a function of the given name.
pub type HasFunction<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Debug)]
pub struct Server {
    pub title: &'static str,
    /// The names that `--request` accepts for the server. Advice uses the first name.
    pub presets: &'static [&'static str],
    /// The prefixes of the names of the server's programs and of their threads.
    pub programs: &'static [&'static str],
    /// Pairs of a file name that says nothing to users and the name that they know the program by.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Lists the server's programs that are installed outside the search path.
    pub installed_elsewhere: fn() -> Vec<PathBuf>,
    /// Adds the probe sites at which the server's requests begin and end.
    pub add_sites: fn(&mut Sites, Option<Label>) -> Result<()>,
    /// Recognises one of the server's own locks from the stack of a blocked thread.
    pub known_wait: fn(HasFunction) -> Option<&'static KnownWait>,
    /// A sentence for a report on blocks, if the recording has this server and no requests.
    pub advice_on_stalls: Option<&'static str>,
    /// A sentence for a report on requests, if the recording has this server and no labels.
    pub advice_on_labels: &'static str,
}

impl Server {
    /// Whether `name`, which is the name of a file or of a thread, belongs to one of the server's programs.
    pub fn has_program(&self, name: &[u8]) -> bool {
        self.programs.iter().any(|start| name.starts_with(start.as_bytes()))
    }
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        self.title == other.title
    }
}

/// A server's own lock, which the kernel sees only as a poll or a semaphore.
pub struct KnownWait {
    pub software: &'static str,
    /// The lock's name in JSON, as in `row_lock`.
    pub name: &'static str,
    /// The lock's name in a sentence, as in `a row lock`.
    pub in_words: &'static str,
}

impl KnownWait {
    /// Returns the lock's name with its server, as in `a row lock of PostgreSQL`.
    pub fn description(&self) -> String {
        format!("{} of {}", self.in_words, self.software)
    }
}

/// The runtime of a language that generates code.
pub struct Runtime {
    /// Returns whether a file of this name shows that the process that maps it uses this runtime.
    pub has_file: fn(&[u8]) -> bool,
    /// A sentence that says how to make the runtime name its code.
    pub advice_on_perf_maps: &'static str,
}
