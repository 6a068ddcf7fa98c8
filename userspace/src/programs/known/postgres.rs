//! PostgreSQL: where its requests begin and end, and how its locks look on a stack.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use perfweave_abi::request::Operand;

use super::description::{KnownWait, LockBuilder, Server};
use crate::events::HitKind;
use crate::host::entries_of;
use crate::programs::uprobes::arguments;
use crate::programs::uprobes::arguments::Argument;
use crate::programs::uprobes::handler::Handler;
use crate::programs::uprobes::points::{Label, LabelKind, Point};
use crate::programs::uprobes::sites::Sites;

const TITLE: &str = "PostgreSQL";

pub static POSTGRES: Server = Server {
    title: TITLE,
    presets: &["postgres", "postgresql"],
    programs: &["postgres", "postmaster"],
    aliases: &[],
    installed_elsewhere,
    add_sites,
    advice_on_labels: "--request-label arg0:str records PostgreSQL's statement.",
};

/// Every build exports these functions.
pub static POSTGRES_LOCKS: LockBuilder = LockBuilder {
    files: POSTGRES.programs,
    locks: &[
        lock(
            "lightweight_lock",
            "a lightweight lock of PostgreSQL",
            &["LWLockAcquire", "LWLockAcquireOrWait", "LWLockWaitForVar"],
        ),
        // The first backend that wants a row waits for the transaction that has it, and the others queue behind that one.
        KnownWait { is_passed_on: false, ..lock("row_lock", ROW_LOCK, &["XactLockTableWait"]) },
        lock("row_lock", ROW_LOCK, &["LockTuple"]),
        lock(
            "table_lock",
            "a table lock of PostgreSQL",
            &["LockRelationOid", "LockRelationId", "LockRelation"],
        ),
        lock(
            "advisory_lock",
            "an advisory lock of PostgreSQL",
            &[
                "pg_advisory_lock_int8",
                "pg_advisory_lock_int4",
                "pg_advisory_lock_shared_int8",
                "pg_advisory_lock_shared_int4",
                "pg_advisory_xact_lock_int8",
                "pg_advisory_xact_lock_int4",
                "pg_advisory_xact_lock_shared_int8",
                "pg_advisory_xact_lock_shared_int4",
            ],
        ),
        lock("lock", "a lock of PostgreSQL", &["ProcSleep"]),
    ],
};

const ROW_LOCK: &str = "a row lock of PostgreSQL";

const fn lock(
    name: &'static str,
    description: &'static str,
    functions: &'static [&'static str],
) -> KnownWait {
    KnownWait { software: TITLE, name, description, functions, is_passed_on: true }
}

/// Debian keeps the server off the search path, in a folder for each version.
fn installed_elsewhere() -> Vec<PathBuf> {
    entries_of(Path::new("/usr/lib/postgresql"))
        .map(|version| version.path().join("bin/postgres"))
        .collect()
}

/// Adds the sites for PostgreSQL's requests. A request is the time for which `pg_stat_activity` shows a client's
/// backend as active. The probe `query__start` would miss the extended protocol, which most drivers use, and
/// `query__execute__start` would miss the planning and the commit.
fn add_sites(sites: &mut Sites, label: Option<Label>) -> Result<()> {
    ensure!(
        label.is_none_or(|label| label == Label { argument: 0, kind: LabelKind::String }),
        "the one label of a query is its text; give --request-label arg0:str"
    );
    let (file, machine) = (sites.file, sites.file.layout.machine);
    // The backend reports the statement's text for each protocol message of that statement, and reports null when
    // it is idle again.
    let handler = |statement: Argument, address| {
        let mut handler = Handler::new(HitKind::Active).labelled(statement, LabelKind::String);
        handler.kind_of_null = Some(HitKind::End);
        let variable = |name, memory_bytes| {
            Some(Operand {
                memory_bytes,
                ..arguments::variable(machine, file.address_of(name)?, address)
            })
        };
        let reading = &mut handler.reading;
        reading.copies_string = label.is_some().into();
        // Autovacuum and parallel workers report statements too, but have no client, so `MyProcPort` must be set. A
        // replication sender's statement never ends, so `am_walsender` must not be set.
        reading.required = variable("MyProcPort", 8).unwrap_or(reading.required);
        reading.excluded = variable("am_walsender", 1).unwrap_or(reading.excluded);
        handler
    };
    for probe in file.usdt_sites("postgresql", "statement__status").unwrap_or_default() {
        sites.add_usdt(probe, handler(arguments::of_usdt(file, probe, 0)?, probe.address))?;
    }
    // If the server was built without USDT probes, probe the function that reports the statement instead.
    if sites.found.is_empty() {
        let statement = arguments::of_function(machine, 1)?;
        for function in file.functions_named("pgstat_report_activity")? {
            let entry = sites.entry_of(function, statement.operand.base);
            sites.add_at(entry, handler(statement, entry))?;
        }
    }
    sites.add_point(&Point::Function("AbortCurrentTransaction".to_owned()), HitKind::Error, None)
}

/// Returns whether a server has PostgreSQL's login, to judge by the name of its thread or, at a client, by its address.
pub fn has_postgres_login(server_thread: Option<&[u8]>, address: &[u8]) -> bool {
    server_thread.is_some_and(|name| POSTGRES.has_program(name))
        || address.ends_with(b":5432")
        || crate::text::file_name(address).starts_with(b".s.PGSQL.")
}
