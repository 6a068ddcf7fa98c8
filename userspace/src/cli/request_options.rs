//! The options `--sockets`, `--request` and `--request-label`, which `record` and `watch` share.

use std::ffi::OsStr;

use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::live::capture::sockets::SocketOptions;
use crate::programs::uprobes::{Label, Scope, Spec, Uprobes};
use crate::text::{progress, say};

#[derive(clap::Args)]
pub struct RequestArguments {
    /// Record each request that a target serves over TCP or a Unix socket, and each call that it makes
    #[arg(long, help_heading = "Requests")]
    sockets: bool,
    /// Mark each request: postgres, redis, PATH:FUNCTION, or PATH:START..END with functions or usdt:PROVIDER:NAME
    #[arg(long, value_name = "SPEC", help_heading = "Requests")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Spec::parse(&text)))]
    pub request: Vec<Spec>,
    /// Name requests: auto keeps the path, statement or command that a socket carries, without its values; argN keeps an
    /// argument of --request's start as an integer, :i32 or :str, which may hold secrets
    #[arg(long, value_name = "auto|argN[:str]", value_parser = parse_label, help_heading = "Requests")]
    request_label: Vec<LabelSource>,
}

#[derive(Clone, Copy)]
enum LabelSource {
    Payload,
    Argument(Label),
}

fn parse_label(text: &str) -> Result<LabelSource, <Label as std::str::FromStr>::Err> {
    if text == "auto" { Ok(LabelSource::Payload) } else { text.parse().map(LabelSource::Argument) }
}

impl RequestArguments {
    /// Returns what to do about sockets, or `None` if nothing asks for them. `--request-label auto` does, and
    /// `is_implied` says whether another option does.
    pub fn sockets(&self, is_implied: bool) -> Option<SocketOptions> {
        let has_labels =
            self.request_label.iter().any(|source| matches!(source, LabelSource::Payload));
        (self.sockets || is_implied || has_labels)
            .then_some(SocketOptions { has_labels, needs_marks: false })
    }

    /// Finds where to put the probes, or returns `None` without `--request`. `program` is the program of the command
    /// that will be launched, if that command is the target.
    pub fn uprobes(
        &self,
        scope: impl FnOnce() -> Scope,
        program: Option<&OsStr>,
    ) -> Result<Option<Uprobes>> {
        ensure!(
            self.request.len() <= 1,
            "a recording marks one kind of request; give --request once"
        );
        let mut labels = self.request_label.iter().filter_map(|source| match source {
            LabelSource::Argument(label) => Some(*label),
            LabelSource::Payload => None,
        });
        let label = labels.next();
        ensure!(labels.next().is_none(), "a request has one label; give --request-label argN once");
        let Some(spec) = self.request.first() else {
            ensure!(
                label.is_none(),
                "--request-label argN needs --request; for requests on sockets, use --request-label auto"
            );
            return Ok(None);
        };
        let searching = progress::spinner("Finding where to probe");
        let uprobes = Uprobes::find(spec, label, &scope(), program)?;
        drop(searching);
        uprobes.notes.iter().for_each(|note| say!("perfweave: {note}"));
        Ok(Some(uprobes))
    }
}
