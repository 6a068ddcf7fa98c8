//! The types that describe a known server and the locks that a program builds.

use std::path::PathBuf;

use anyhow::Result;

use crate::programs::uprobes::points::Label;
use crate::programs::uprobes::sites::Sites;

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

/// A program that builds locks of its own on condition variables, polls or semaphores.
pub struct LockBuilder {
    /// The prefixes of the names of the files that have the locks' functions.
    pub files: &'static [&'static str],
    /// If a stack shows several of the locks, the first counts.
    pub locks: &'static [KnownWait],
}

/// A lock that the kernel sees only as a wait for an event.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KnownWait {
    pub software: &'static str,
    /// The lock's name in JSON, as in `row_lock`.
    pub name: &'static str,
    /// The lock's name in a sentence, as in `a row lock of PostgreSQL`.
    pub description: &'static str,
    /// The functions that show the lock on a stack. Recordings store the first, so it must stay in the list.
    pub functions: &'static [&'static str],
    /// Whether a thread that has waited for the lock passes it on to the next waiter. If not, the thread that ends a wait
    /// has held the lock all along.
    pub is_passed_on: bool,
}

impl KnownWait {
    /// Returns whether this is the one lock under which an interpreter runs. It is known by its futex, and by no function.
    pub fn is_interpreter_lock(&self) -> bool {
        self.functions.is_empty()
    }

    /// Returns whether a client can hold the lock outside any transaction.
    pub fn outlasts_transactions(&self) -> bool {
        self.name == "advisory_lock"
    }
}
