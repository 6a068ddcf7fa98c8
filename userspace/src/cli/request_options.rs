//! The options `--request` and `--request-label`, which `record` and `watch` share.

use std::ffi::OsStr;

use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::programs::uprobes::{Label, Scope, Spec, Uprobes};
use crate::text::{progress, say};

#[derive(clap::Args)]
pub struct RequestArguments {
    /// Mark each request: postgres, redis, PATH:FUNCTION, or PATH:START..END with functions or usdt:PROVIDER:NAME
    #[arg(long, value_name = "SPEC", help_heading = "Requests")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Spec::parse(&text)))]
    pub request: Vec<Spec>,
    /// Keep an argument of each request's start, counted from arg0, as an integer, :i32 or :str; it may hold secrets
    #[arg(long, value_name = "argN[:str]", requires = "request", help_heading = "Requests")]
    request_label: Option<Label>,
}

impl RequestArguments {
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
        let Some(spec) = self.request.first() else { return Ok(None) };
        let searching = progress::spinner("Finding where to probe");
        let uprobes = Uprobes::find(spec, self.request_label, &scope(), program)?;
        drop(searching);
        uprobes.notes.iter().for_each(|note| say!("perfweave: {note}"));
        Ok(Some(uprobes))
    }
}
