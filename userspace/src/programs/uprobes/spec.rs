//! Parses the value of `--request`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::points::Point;
use crate::programs::known::{SERVERS, Server, server_named};

#[derive(Clone, Debug, PartialEq)]
pub enum Spec {
    Preset(&'static Server),
    /// A request lasts from the function's entry to its return.
    Function {
        path: PathBuf,
        name: String,
    },
    Between {
        path: PathBuf,
        start: Point,
        end: Point,
    },
}

fn forms() -> String {
    format!(
        "give PATH:FUNCTION, PATH:START..END, {}",
        SERVERS.map(|server| server.presets[0]).join(" or ")
    )
}

impl Spec {
    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let text = text.as_bytes().trim_ascii();
        let Some(colon) = text.iter().position(|&byte| byte == b':') else {
            return server_named(text).map(Self::Preset).ok_or_else(forms);
        };
        let (path, points) =
            (OsStr::from_bytes(&text[..colon]), String::from_utf8_lossy(&text[colon + 1..]));
        if path.is_empty() || path == "usdt" || points.starts_with(':') {
            return Err(format!("the file comes first: {}", forms()));
        }
        // Two dots separate the start from the end, but three dots are the parameters of a variadic function.
        let is_lone =
            |&at: &usize| !points[..at].ends_with('.') && !points[at + 2..].starts_with('.');
        match points.match_indices("..").map(|(at, _)| at).find(is_lone) {
            Some(at) => match (points[..at].parse()?, points[at + 2..].parse()?) {
                (start, end) if start == end => Err("the start and the end are one point; give two".to_owned()),
                (start, end) => Ok(Self::Between { path: path.into(), start, end }),
            },
            None => match points.parse()? {
                Point::Function(name) => Ok(Self::Function { path: path.into(), name }),
                Point::Usdt { .. } => Err("a USDT probe has no return; give the end too, as in PATH:usdt:app:start..usdt:app:done".to_owned()),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::programs::uprobes::points::{Label, LabelKind};

    #[test]
    fn specs_are_read_as_people_write_them() {
        let parse = |text: &str| Spec::parse(text.as_ref());
        for name in ["shop::Cart::add", "log(char const*, ...)", "net/http.serve"] {
            let function = Spec::Function { path: "../bin/app".into(), name: name.into() };
            assert_eq!(parse(&format!("../bin/app:{name}")), Ok(function));
        }
        let (start, end) = (
            Point::Usdt { provider: "db".into(), name: "query__start".into() },
            Point::Function("a::b".into()),
        );
        assert_eq!(
            parse("app:usdt:db:query-start .. a::b"),
            Ok(Spec::Between { path: "app".into(), start, end })
        );
        assert_eq!(parse("PostgreSQL"), Ok(Spec::Preset(server_named(b"postgres").unwrap())));
        for wrong in [
            "",
            "nginx",
            "app:",
            ":f",
            "a::b",
            "app:f..",
            "app:f..f",
            "app:usdt:db:q",
            "app:usdt:q..f",
            "usdt:a:b..usdt:a:c",
        ] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_label_is_an_argument_and_its_type() {
        assert_eq!("arg2:str".parse(), Ok(Label { argument: 2, kind: LabelKind::String }));
        assert!(
            ["2", "arg", "arg-1", "arg0:float"].iter().all(|text| text.parse::<Label>().is_err())
        );
    }
}
