//! Finds the programs of a known server, for `--request` with that server's name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};

use super::files::{Files, Found, Scope};
use crate::programs::known::Server;

/// Returns the server's programs that are running or that the command launches. If the user chose no processes, the
/// installed programs are added too, provided that none was found or that a command is to be launched.
pub fn files(server: &Server, scope: &Scope, program: Option<&OsStr>) -> Result<Vec<Found>> {
    let title = server.title;
    let is_server = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        server.has_program(name) && path.extension().is_none_or(|ending| ending != "so")
    };
    let mut files = Files::default();
    files.add_mapped(&scope.pids, is_server);
    program.map(Path::new).filter(|path| is_server(path)).inspect(|path| files.add_program(path));
    if !scope.is_chosen && (files.0.is_empty() || program.is_some()) {
        server.programs.iter().for_each(|name| files.add_program(name.as_ref()));
        (server.installed_elsewhere)().iter().for_each(|path| files.add_path(path));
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
