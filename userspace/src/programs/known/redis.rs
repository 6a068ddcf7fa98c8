//! Redis and Valkey: where their requests begin and end.

use anyhow::{Result, ensure};

use super::description::Server;
use crate::programs::uprobes::points::{Label, LabelKind};
use crate::programs::uprobes::sites::Sites;

/// Redis and Valkey. Debian installs each server under the name of its checking tool, which is the same program, and
/// makes the server's own name a link to that file.
pub static REDIS: Server = Server {
    title: "Redis",
    presets: &["redis"],
    programs: &["redis-server", "redis-check-", "valkey-server", "valkey-check-"],
    aliases: &[("redis-check-rdb", "redis-server"), ("valkey-check-rdb", "valkey-server")],
    installed_elsewhere: Vec::new,
    add_sites,
    advice_on_labels: "Redis needs none, since the stack of a request names its command.",
};

fn add_sites(sites: &mut Sites, label: Option<Label>) -> Result<()> {
    ensure!(
        label.is_none_or(|label| label.kind != LabelKind::String),
        "Redis passes no command's text to `call`; drop :str, and its stack will name the command"
    );
    sites.add_function("call", label)
}
