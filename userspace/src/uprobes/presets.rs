//! `--request postgres` and `--request redis`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::arguments::{self, Argument};
use super::files::{Files, Found, Scope};
use super::probed_file::ProbedFile;
use super::sites::{self, Handler, Site};
use super::spec::{Label, LabelKind, Point, Preset};
use crate::event::HitKind;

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
            let versions = Path::new(POSTGRES_VERSIONS).read_dir().into_iter().flatten().flatten();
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

pub fn sites(
    preset: Preset,
    file: &ProbedFile,
    label: Option<Label>,
    has_seccomp: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<Site>> {
    match preset {
        Preset::Postgres => postgres(file, label),
        Preset::Redis => {
            ensure!(
                label.is_none_or(|label| label.kind != LabelKind::String),
                "Redis passes no command's text to `call`; drop :str, and its stack will name the command"
            );
            sites::of_function(file, "call", label, has_seccomp, notes)
        }
    }
}

/// A request is the time that `pg_stat_activity` shows a client's backend as active. `query__start` would miss the
/// extended protocol, which most drivers use, and `query__execute__start` the planning and the commit.
fn postgres(file: &ProbedFile, label: Option<Label>) -> Result<Vec<Site>> {
    ensure!(
        label.is_none_or(|label| label == Label { argument: 0, kind: LabelKind::String }),
        "the one label of a query is its text; give --request-label arg0:str"
    );
    let machine = file.layout.machine;
    // The backend reports the statement for each message of it, and null when it is idle again.
    let handler = |statement: Argument, address| {
        let mut handler = Handler::new(HitKind::Active).labelled(statement, LabelKind::String);
        (handler.kind_of_null, handler.reading.copies_string) =
            (Some(HitKind::End), label.is_some().into());
        // Autovacuum and parallel workers report statements too, and have no client.
        if let Some(client) = file.address_of("MyProcPort") {
            handler.reading.condition = arguments::variable(machine, client, address);
        }
        handler
    };
    let mut sites = Vec::new();
    for probe in file.usdt_sites("postgresql", "statement__status").unwrap_or_default() {
        sites.push(Site::of_usdt(
            file,
            probe,
            handler(arguments::of_usdt(file, probe, 0)?, probe.address),
        )?);
    }
    // It was built without USDT probes.
    if sites.is_empty() {
        let statement = arguments::of_function(machine, 1)?;
        for function in file.functions_named("pgstat_report_activity")? {
            let entry = sites::entry_of(file, function, statement.operand.base);
            sites.push(Site::at(file, entry, handler(statement, entry))?);
        }
    }
    let recovery = Point::Function("AbortCurrentTransaction".to_owned());
    sites.extend(sites::of_point(file, &recovery, HitKind::Error, None)?);
    Ok(sites)
}
