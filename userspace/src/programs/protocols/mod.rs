//! Turns the first bytes that a client sends in one turn on a socket into a label, for `--request-label auto`.
//!
//! A label never has a query string, fragment, header, userinfo, SQL literal or comment, key, value or password,
//! wherever the bytes are cut. Where a reader is in doubt, the label ends with `…`.
//!
//! A connection may be older than the recording, so each protocol is recognised from any turn. Each protocol's `read`
//! returns `Unknown` for bytes that are not its own, and `NeedsMore` for bytes that end too soon to tell. A reader is
//! given the same turn again after `NeedsMore`, so whatever the reader remembers must be safe to repeat.

mod conversation;
mod fastcgi;
#[cfg(any(test, fuzzing))]
mod fuzzing;
mod http;
mod label;
mod memcached;
mod message;
mod mysql;
mod opaque;
mod path;
mod postgres;
mod redis;
mod sql;
mod sql_lexer;
mod statements;
#[cfg(test)]
mod tests;

pub use self::conversation::Conversation;
#[cfg(any(test, fuzzing))]
pub use self::fuzzing::fuzz;
pub use self::message::Message;
