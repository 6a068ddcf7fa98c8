//! What perfweave knows of particular servers. Each has a file here, and no other code has a
//! rule or a sentence that is about one of them. To add a server, describe it with the types of
//! `description.rs` and list it in `catalog.rs`, or its locks in `locks.rs`.

mod catalog;
pub mod description;
mod locks;
mod mysql;
mod postgres;
mod redis;
mod sql;

pub use catalog::{SERVERS, ServerSet, server_named, usual_path};
pub use description::{KnownWait, Server};
pub use locks::{
    PLAIN_LOCK_FUNCTIONS, has_transactions, is_function, known_wait, lock_of_function, locks_in,
};
pub use postgres::has_postgres_login;
pub use sql::{begins_transaction, ends_transaction};
