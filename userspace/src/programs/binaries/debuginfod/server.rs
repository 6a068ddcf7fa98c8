//! One server of `DEBUGINFOD_URLS`, and the proxy and the headers with which it is reached.

use std::env;

use anyhow::{Context, Result};
use hyper_util::client::proxy::matcher::Matcher;
use ureq::Proxy;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::text::Printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// The URL may hold a password, so messages must go through [`Self::without_password`].
    pub url: String,
    /// Whether a file from this server is accepted only if it has a valid IMA signature.
    pub needs_signature: bool,
}

impl Server {
    /// Parses the value of `DEBUGINFOD_URLS`. The word `ima:enforcing` applies to the servers that follow it, up to the
    /// next `ima:ignore`.
    pub fn all_in(list: &str) -> Vec<Self> {
        let (mut servers, mut needs_signature) = (Vec::new(), false);
        for word in list.split_whitespace() {
            match word.strip_prefix("ima:") {
                Some("enforcing") => needs_signature = true,
                Some("ignore") => needs_signature = false,
                Some(_) => {}
                None => servers
                    .push(Self { url: word.trim_end_matches('/').to_owned(), needs_signature }),
            }
        }
        servers
    }

    /// Returns `text` without the user name and the password of this server's URL.
    pub fn without_password(&self, text: &str) -> String {
        let address = self.url.split_once("://").map_or(&*self.url, |(_, rest)| rest);
        let text =
            address.rfind('@').map_or(text.to_owned(), |at| text.replace(&address[..=at], ""));
        Printable(text.as_bytes()).to_string()
    }

    /// Returns the proxy that curl would use for this server, because the reference client is built on curl. `variable`
    /// looks up an environment variable.
    pub fn proxy(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
        let first = |names: &[&str]| {
            names.iter().find_map(|name| variable(name).filter(|value| !value.is_empty()))
        };
        let uri: Uri = self.url.parse().context("it is no URL")?;
        // A web server sets HTTP_PROXY from a request's header, so curl never reads that variable in upper case.
        let own: &[_] = if uri.scheme_str() == Some("https") {
            &["https_proxy", "HTTPS_PROXY"]
        } else {
            &["http_proxy"]
        };
        let Some(proxy) = first(own).or_else(|| first(&["all_proxy", "ALL_PROXY"])) else {
            return Ok(None);
        };
        let exceptions = first(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        let is_used = exceptions.trim() != "*"
            && Matcher::builder()
                .all("http://proxy")
                .no(exceptions)
                .build()
                .intercept(&uri)
                .is_some();
        is_used
            .then(|| Proxy::new(&proxy).context("the address of its proxy is no URL"))
            .transpose()
    }
}

/// Reads the headers to send with every request from the file that `DEBUGINFOD_HEADERS_FILE` names. The file has one
/// header on each line.
pub fn headers_from_environment() -> Result<HeaderMap> {
    const VARIABLE: &str = "DEBUGINFOD_HEADERS_FILE";
    let Some(path) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) else {
        return Ok(HeaderMap::new());
    };
    let text = std::fs::read_to_string(&path)
        .with_context(|| format!("cannot read {VARIABLE}, {}", Printable::path(path.as_ref())))?;
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let mut value = HeaderValue::from_bytes(value.trim().as_bytes()).ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    let lines = (1..)
        .zip(text.trim_start_matches('\u{feff}').lines())
        .filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
    // A bad line may hold a secret token, so the error message gives only the line's number.
    lines
        .map(|(number, line)| {
            parse(line).with_context(|| {
                format!("line {number} of {VARIABLE} is no header; write it as `Name: value`")
            })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_holds_for_the_servers_after_it_and_no_message_has_a_password() {
        let servers = Server::all_in(
            "http://a/ ima:enforcing https://me:p@s/s@b ima:odd http://c ima:ignore http://d",
        );
        assert_eq!(
            Vec::from_iter(servers.iter().map(|server| server.needs_signature)),
            [false, true, true, false]
        );
        assert_eq!(
            servers[1].without_password("bad https://me:p@s/s@b/buildid"),
            "bad https://b/buildid"
        );
    }

    #[test]
    fn the_proxy_is_the_one_that_curl_would_use() {
        let proxy = |url, environment: &str| {
            let variable = |name: &str| {
                environment
                    .split(';')
                    .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=').map(str::to_owned))
            };
            Server::all_in(url)[0].proxy(variable).unwrap().map(|proxy| proxy.host().to_owned())
        };
        for (url, environment, expected) in [
            ("http://dbg.corp.example", "http_proxy=http://p:3128", Some("p")),
            ("http://dbg.corp.example", "https_proxy=http://p;HTTP_PROXY=http://p", None),
            ("https://dbg.corp.example", "ALL_PROXY=http://all;HTTPS_PROXY=http://p", Some("p")),
            ("http://dbg.corp.example", "http_proxy=p;no_proxy=localhost, corp.example", None),
            (
                "http://corp.example:8002",
                "http_proxy=p;no_proxy=.corp.example;NO_PROXY=other",
                None,
            ),
            ("http://notcorp.example", "http_proxy=p;no_proxy=corp.example", Some("p")),
            ("http://10.1.2.3:8002", "http_proxy=p;no_proxy=10.0.0.0/8", None),
            ("http://10.1.2.3:8002", "http_proxy=p;no_proxy=*", None),
        ] {
            assert_eq!(proxy(url, environment).as_deref(), expected, "{url} under {environment}");
        }
    }
}
