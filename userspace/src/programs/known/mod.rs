//! What perfweave knows of particular servers and languages. Each has a file or a folder here, and no other code has a
//! rule or a sentence that is about one of them. To add a server or a runtime, describe it with the types of
//! `description.rs` and list it in `catalog.rs`.

mod catalog;
mod description;
pub mod go;
mod jvm;
mod node;
mod postgres;
mod redis;

pub use catalog::{SERVERS, ServerSet, known_wait, runtime_of, server_named, usual_path};
pub use description::{KnownWait, Runtime, Server};
pub use postgres::has_postgres_login;
