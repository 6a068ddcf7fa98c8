//! Names the requests, threads and functions of a finding briefly enough for one sentence.

use console::truncate_str;

use crate::analysis::explain::StackFrame;
use crate::analysis::findings::{Actor, Segments};
use crate::text::{Printable, count};
use crate::timeline::{Server, Thread, describe};

/// A sentence has room for this much of a label, and for twice as much of a function or of a transaction's statements.
pub const LABEL_COLUMNS: usize = 60;

/// Returns a label as it is if it has up to two words, as in `GET /cart`, and otherwise in quotes.
pub fn label(text: &[u8]) -> String {
    let text = truncate_str(&describe::label(text), LABEL_COLUMNS, "…").into_owned();
    if text.split(' ').count() > 2 { format!("\"{text}\"") } else { text }
}

pub fn label_in_brackets(text: &[u8]) -> String {
    if text.is_empty() { String::new() } else { format!(" ({})", label(text)) }
}

pub fn thread(thread: &Thread) -> String {
    describe::ranked_thread(thread) + &describe::of_its_cgroup(thread)
}

pub fn server(server: &Server, thread: &Thread) -> String {
    describe::server_by_port(server) + &describe::of_its_cgroup(thread)
}

pub fn actor(actor: &Actor) -> String {
    let many = count(actor.requests, "request");
    match (&actor.server, actor.label.is_empty(), actor.requests > 1) {
        (None, ..) => thread(&actor.thread),
        (Some(_), true, false) => format!("A request on {}", thread(&actor.thread)),
        (Some(_), true, true) => format!("{many} on {}", thread(&actor.thread)),
        (Some(to), false, false) => {
            format!("{} to {}", label(&actor.label), server(to, &actor.thread))
        }
        (Some(to), false, true) => {
            format!("{many}{} to {}", label_in_brackets(&actor.label), server(to, &actor.thread))
        }
    }
}

pub fn place(function: &Option<StackFrame>) -> String {
    let name = |frame: &StackFrame| Printable(frame.text().as_bytes()).to_string();
    let short = |frame| truncate_str(&name(frame), 2 * LABEL_COLUMNS, "…").into_owned();
    function.as_ref().map_or(String::new(), |frame| format!(" in {}", short(frame)))
}

/// Names the function of a run, after the library's function that it had called, as in ` in deflate < save (app.py:4)`.
pub fn place_of_run(Segments { function, callee, .. }: &Segments) -> String {
    let callee =
        callee.as_ref().map(|callee| format!(" in {} <", Printable(callee.frame.name.as_bytes())));
    place(function).replacen(" in", callee.as_deref().unwrap_or(" in"), 1)
}

pub fn was(number: u64) -> &'static str {
    if number > 1 { "were" } else { "was" }
}
