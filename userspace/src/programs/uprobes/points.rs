//! The parts of `--request` that say where to probe and what to read there.

use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    /// The entry of the function that has this name.
    Function(String),
    Usdt {
        provider: String,
        name: String,
    },
}

impl FromStr for Point {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.strip_prefix("usdt:").map(|probe| probe.split_once(':')) {
            None if text.is_empty() => {
                Err("a name is missing; give PATH:FUNCTION or PATH:START..END".to_owned())
            }
            None => Ok(Self::Function(text.to_owned())),
            // Manuals write a dash where the binary has two underscores.
            Some(Some((provider, name))) => {
                Ok(Self::Usdt { provider: provider.to_owned(), name: name.replace('-', "__") })
            }
            Some(None) => Err("give a USDT probe as usdt:PROVIDER:NAME".to_owned()),
        }
    }
}

/// The argument, at the start of a request, that labels the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The argument's position, counted from zero.
    pub argument: usize,
    pub kind: LabelKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelKind {
    /// An integer that is as wide as its USDT probe says, or else as wide as a register.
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
