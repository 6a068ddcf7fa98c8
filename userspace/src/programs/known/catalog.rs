//! The list of known servers, and the questions that are asked of all of them.

use super::description::Server;
use super::postgres::POSTGRES;
use super::redis::REDIS;
use crate::text::file_name;

pub static SERVERS: [&Server; 2] = [&POSTGRES, &REDIS];

/// Returns the server that `--request` knows by the name `preset`.
pub fn server_named(preset: &[u8]) -> Option<&'static Server> {
    SERVERS.into_iter().find(|server| {
        server.presets.iter().any(|name| preset.eq_ignore_ascii_case(name.as_bytes()))
    })
}

/// Returns `path` with the file name that users know the program by, if a server has an alias for the name.
pub fn usual_path(path: &[u8]) -> Vec<u8> {
    let (name, mut aliases) = (file_name(path), SERVERS.iter().flat_map(|server| server.aliases));
    let usual = aliases
        .find(|(alias, _)| alias.as_bytes() == name)
        .map_or(name, |(_, usual)| usual.as_bytes());
    [&path[..path.len() - name.len()], usual].concat()
}

/// The set of known servers that appear in a recording. Advice about any other server would be noise.
#[derive(Clone, Copy, Default)]
pub struct ServerSet([bool; SERVERS.len()]);

impl ServerSet {
    pub const EMPTY: Self = Self([false; _]);

    pub fn note_thread_name(&mut self, name: &[u8]) {
        self.0
            .iter_mut()
            .zip(SERVERS)
            .for_each(|(is_present, server)| *is_present |= server.has_program(name));
    }

    pub fn iter(self) -> impl Iterator<Item = &'static Server> {
        SERVERS
            .into_iter()
            .zip(self.0)
            .filter_map(|(server, is_present)| is_present.then_some(server))
    }
}
