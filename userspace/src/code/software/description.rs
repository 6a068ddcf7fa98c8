//! What can be known of a server or of a language's runtime.

use std::path::PathBuf;

use anyhow::Result;

use crate::code::uprobes::points::Label;
use crate::code::uprobes::sites::Sites;

/// Says whether a stack has a function of the given name.
pub type HasFunction<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Debug)]
pub struct Server {
    pub title: &'static str,
    /// What `--request` calls the server. Advice uses the first name.
    pub presets: &'static [&'static str],
    /// How the names of its programs and of their threads begin.
    pub programs: &'static [&'static str],
    /// File names that say nothing to users, each with the name that they know the program by.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Lists the server's programs that are installed outside the search path.
    pub installed_elsewhere: fn() -> Vec<PathBuf>,
    /// Adds the places at which its requests begin and end.
    pub add_sites: fn(&mut Sites, Option<Label>) -> Result<()>,
    /// Recognises one of its own locks from the stack of a blocked thread.
    pub known_wait: fn(HasFunction) -> Option<&'static KnownWait>,
    /// A sentence for a report on blocks, if the recording has this server and no requests.
    pub advice_on_stalls: Option<&'static str>,
    /// A sentence for a report on requests, if the recording has this server and no labels.
    pub advice_on_labels: &'static str,
}

impl Server {
    /// `name` is that of a file or of a thread.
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
    /// Its name in JSON, as in `row_lock`.
    pub name: &'static str,
    /// As in `a row lock`.
    pub in_words: &'static str,
}

impl KnownWait {
    /// As in `a row lock of PostgreSQL`.
    pub fn description(&self) -> String {
        format!("{} of {}", self.in_words, self.software)
    }
}

/// The runtime of a language that generates code.
pub struct Runtime {
    /// Whether a process that maps a file of this name is one of the runtime's.
    pub has_file: fn(&[u8]) -> bool,
    /// A sentence that says how to make the runtime name its code.
    pub advice_on_perf_maps: &'static str,
}
