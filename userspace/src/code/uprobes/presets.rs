//! `--request postgres` and `--request redis`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use perfweave_abi::request::Operand;

use super::arguments::{self, Argument};
use super::files::{Files, Found, Scope};
use super::handler::Handler;
use super::sites::Sites;
use super::spec::{Label, LabelKind, Point, Preset};
use crate::events::HitKind;
use crate::host::entries_of;

/// Debian keeps PostgreSQL's server off the path, in a folder for each version.
const POSTGRES_VERSIONS: &str = "/usr/lib/postgresql";

/// The servers that are running, and if the user chose none, those that could be started.
pub fn files(preset: Preset, scope: &Scope, program: Option<&OsStr>) -> Result<Vec<Found>> {
    // Debian's redis-server is a link to redis-check-rdb.
    let (title, names): (_, &[&str]) = match preset {
        Preset::Postgres => ("PostgreSQL", &["postgres", "postmaster"]),
        Preset::Redis => {
            ("Redis", &["redis-server", "redis-check-", "valkey-server", "valkey-check-"])
        }
    };
    let is_server = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        names.iter().any(|start| name.starts_with(start.as_bytes()))
            && path.extension().is_none_or(|ending| ending != "so")
    };
    let mut files = Files::default();
    files.add_mapped(&scope.pids, is_server);
    program.map(Path::new).filter(|path| is_server(path)).inspect(|path| files.add_program(path));
    if !scope.is_chosen && (files.0.is_empty() || program.is_some()) {
        names.iter().for_each(|name| files.add_program(name.as_ref()));
        if preset == Preset::Postgres {
            let versions = entries_of(Path::new(POSTGRES_VERSIONS));
            versions.for_each(|version| files.add_path(&version.path().join("bin/postgres")));
        }
    }
    match scope.is_chosen {
        _ if !files.0.is_empty() => Ok(files.0),
        true => bail!(
            "the target runs no {title} server; choose the server's process, or give --request PATH:FUNCTION"
        ),
        false => bail!(
            "no {title} server is running or installed; start it first, or give --request PATH:FUNCTION"
        ),
    }
}

pub fn add_sites(sites: &mut Sites, preset: Preset, label: Option<Label>) -> Result<()> {
    match preset {
        Preset::Postgres => add_postgres(sites, label),
        Preset::Redis => {
            ensure!(
                label.is_none_or(|label| label.kind != LabelKind::String),
                "Redis passes no command's text to `call`; drop :str, and its stack will name the command"
            );
            sites.add_function("call", label)
        }
    }
}

/// A request is the time that `pg_stat_activity` shows a client's backend as active. `query__start` would miss the
/// extended protocol, which most drivers use, and `query__execute__start` the planning and the commit.
fn add_postgres(sites: &mut Sites, label: Option<Label>) -> Result<()> {
    ensure!(
        label.is_none_or(|label| label == Label { argument: 0, kind: LabelKind::String }),
        "the one label of a query is its text; give --request-label arg0:str"
    );
    let (file, machine) = (sites.file, sites.file.layout.machine);
    // The backend reports the statement for each message of it, and null when it is idle again.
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
        // Autovacuum and parallel workers report statements too, and have no client. Replication's never ends.
        reading.required = variable("MyProcPort", 8).unwrap_or(reading.required);
        reading.excluded = variable("am_walsender", 1).unwrap_or(reading.excluded);
        handler
    };
    for probe in file.usdt_sites("postgresql", "statement__status").unwrap_or_default() {
        sites.add_usdt(probe, handler(arguments::of_usdt(file, probe, 0)?, probe.address))?;
    }
    // It was built without USDT probes.
    if sites.found.is_empty() {
        let statement = arguments::of_function(machine, 1)?;
        for function in file.functions_named("pgstat_report_activity")? {
            let entry = sites.entry_of(function, statement.operand.base);
            sites.add_at(entry, handler(statement, entry))?;
        }
    }
    sites.add_point(&Point::Function("AbortCurrentTransaction".to_owned()), HitKind::Error, None)
}
