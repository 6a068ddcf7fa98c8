//! `--request` and `--request-label`, for `record` and `watch`.

use std::ffi::OsStr;

use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::text::say;
use crate::uprobes::{Label, Scope, Spec, Uprobes};

#[derive(clap::Args)]
pub struct RequestArguments {
    /// Mark each request: postgres, redis, PATH:FUNCTION, or PATH:START..END with functions or usdt:PROVIDER:NAME
    #[arg(long, value_name = "SPEC", help_heading = "Requests")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Spec::parse(&text)))]
    pub request: Option<Spec>,
    /// Keep an argument of each request's start, counted from arg0; it may hold secrets
    #[arg(long, value_name = "argN[:str]", requires = "request", help_heading = "Requests")]
    request_label: Option<Label>,
}

impl RequestArguments {
    /// `program` is that of the command to be launched.
    pub fn uprobes(
        &self,
        scope: impl FnOnce() -> Scope,
        program: Option<&OsStr>,
    ) -> Result<Option<Uprobes>> {
        let Some(spec) = &self.request else { return Ok(None) };
        let uprobes = Uprobes::find(spec, self.request_label, &scope(), program)?;
        uprobes.notes.iter().for_each(|note| say!("perfweave: {note}"));
        Ok(Some(uprobes))
    }
}
