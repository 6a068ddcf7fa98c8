//! The values of `--request` and `--request-label`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

const FORMS: &str = "give PATH:FUNCTION, PATH:START..END, postgres or redis";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spec {
    Preset(Preset),
    /// From its entry to its return.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preset {
    Postgres,
    Redis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    /// Its entry.
    Function(String),
    Usdt {
        provider: String,
        name: String,
    },
}

impl Spec {
    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let text = text.as_bytes().trim_ascii();
        let Some(colon) = text.iter().position(|&byte| byte == b':') else {
            return match &text.to_ascii_lowercase()[..] {
                b"postgres" | b"postgresql" => Ok(Self::Preset(Preset::Postgres)),
                b"redis" => Ok(Self::Preset(Preset::Redis)),
                _ => Err(FORMS.to_owned()),
            };
        };
        let (path, points) =
            (OsStr::from_bytes(&text[..colon]), String::from_utf8_lossy(&text[colon + 1..]));
        if path.is_empty() || path == "usdt" || points.starts_with(':') {
            return Err(format!("the file comes first: {FORMS}"));
        }
        // Three dots are the parameters of a variadic function.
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

impl FromStr for Point {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.strip_prefix("usdt:").map(|probe| probe.split_once(':')) {
            None if text.is_empty() => Err(format!("a name is missing; {FORMS}")),
            None => Ok(Self::Function(text.to_owned())),
            // Manuals write a dash where the binary has two underscores.
            Some(Some((provider, name))) => {
                Ok(Self::Usdt { provider: provider.to_owned(), name: name.replace('-', "__") })
            }
            Some(None) => Err("give a USDT probe as usdt:PROVIDER:NAME".to_owned()),
        }
    }
}

/// An argument of a request's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// From zero.
    pub argument: usize,
    pub kind: LabelKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelKind {
    /// As wide as a USDT probe says, and otherwise as a register.
    Integer,
    /// C's `int`, for which the upper half of a register means nothing.
    Integer32,
    String,
}

impl FromStr for Label {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "give argN for an integer, argN:i32 for a C int or argN:str for a string; arg0 is the first";
        let (argument, kind) = match text.trim().split_once(':') {
            None => (text.trim(), LabelKind::Integer),
            Some((argument, "i32")) => (argument, LabelKind::Integer32),
            Some((argument, "str")) => (argument, LabelKind::String),
            Some(_) => return Err(FORMS),
        };
        let argument = argument.strip_prefix("arg").and_then(|number| number.parse().ok());
        Ok(Self { argument: argument.ok_or(FORMS)?, kind })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(parse("PostgreSQL"), Ok(Spec::Preset(Preset::Postgres)));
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
