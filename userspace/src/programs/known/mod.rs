//! What perfweave knows of particular servers and languages. Each has a file or a folder here, and no other code has a
//! rule or a sentence that is about one of them. To add a server or a runtime, describe it with the types of
//! `description.rs` and list it in `catalog.rs`, or its locks in `locks.rs`.

mod catalog;
mod description;
pub mod go;
mod jvm;
mod locks;
mod mysql;
mod node;
mod postgres;
mod python;
mod redis;
mod sql;

pub use catalog::{SERVERS, ServerSet, runtime_of, server_named, usual_path};
pub use description::{KnownWait, Runtime, Server};
pub use locks::{
    PLAIN_LOCK_FUNCTIONS, has_transactions, is_function, known_wait, lock_of_function, locks_in,
};
pub use postgres::has_postgres_login;
pub use python::{GIL, is_gil};
pub use sql::{begins_transaction, ends_transaction};
