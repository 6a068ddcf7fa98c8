//! Fetches binaries and debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and
//! perf share. The variables and the cache's layout are those of debuginfod-client-config(7).

mod server;
mod signature;

use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use server::Server;
use ureq::http::HeaderMap;
use ureq::tls::{RootCerts, TlsConfig};

use super::elf::{has_build_id, is_whole};
use super::locate::reopen;
use crate::events::perf_data::build_id::BuildId;
use crate::host::draft_file::{Draft, folder_of};
use crate::host::open_regular;
use crate::host::sys::descriptor_path;
use crate::text::{Printable, say};

const USUAL_TIMEOUT_SECONDS: u64 = 90;
/// The timeout starts again each time that a server has sent this many bytes.
const STEP_BYTES: u64 = 100 << 10;
const USUAL_BYTES_LIMIT: u64 = 4 << 30;
/// An empty file in the cache records that no server had the wanted file. That record is trusted for this long.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub enum Wanted {
    Executable,
    DebugInfo,
}

pub struct Debuginfod {
    /// The servers that are still asked. A server that fails is removed, so that it costs only one timeout, unless the
    /// error is [`Unusable`].
    servers: Mutex<Vec<Server>>,
    /// The headers that are sent with every request.
    headers: HeaderMap,
    cache_root: PathBuf,
    timeout: Duration,
    /// The longest that a whole download may take.
    time_limit: Duration,
    bytes_limit: u64,
    agent: ureq::Agent,
}

/// A message from the thread that downloads.
enum Step {
    /// The number of bytes received so far, and the total if the server stated it.
    Progress(u64, Option<u64>),
    /// The download has ended. The value holds the reply's headers, or `None` if the server lacks the file.
    Done(Result<Option<HeaderMap>>),
}

impl Debuginfod {
    /// Reads the client's settings from the environment. Returns `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Result<Option<Self>> {
        let urls = env::var_os("DEBUGINFOD_URLS").unwrap_or_default();
        let servers = Server::all_in(&urls.to_string_lossy());
        if servers.is_empty() {
            return Ok(None);
        }
        let seconds = |limit: Option<u64>| Duration::from_secs(limit.unwrap_or(u64::MAX));
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds far sooner than aws-lc"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let agent = ureq::Agent::config_builder()
            .user_agent(concat!("perfweave/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build());
        Ok(Some(Self {
            servers: Mutex::new(servers),
            headers: server::headers_from_environment()?,
            cache_root: cache_root(),
            timeout: seconds(limit("DEBUGINFOD_TIMEOUT", Some(USUAL_TIMEOUT_SECONDS))?),
            time_limit: seconds(limit("DEBUGINFOD_MAXTIME", None)?),
            bytes_limit: limit("DEBUGINFOD_MAXSIZE", Some(USUAL_BYTES_LIMIT))?
                .unwrap_or(u64::MAX - 1),
            agent: agent.build().into(),
        }))
    }

    /// Returns the wanted file from the cache, or else from the first server that has it. `name` is the binary's name,
    /// and is used only in messages.
    pub fn fetch(&self, id: BuildId, wanted: Wanted, name: &[u8]) -> Option<File> {
        let (resource, noun) = match wanted {
            Wanted::Executable => ("executable", "the binary"),
            Wanted::DebugInfo => ("debuginfo", "debug information for"),
        };
        let (path, what) = (
            self.cache_root.join(format!("{id}/{resource}")),
            format!("{noun} {}", Printable(name)),
        );
        match open_regular(&path) {
            Some(file) if has_build_id(&file, id) && is_whole(&file) => return Some(file),
            Some(file) if is_recent_miss(&file) => return None,
            _ => {}
        }
        let mut servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_known_miss = !servers.is_empty();
        for server in servers.clone() {
            match self.download(&server, id, resource, &path, &what) {
                Ok(Some(file)) => return Some(file),
                Ok(None) => {}
                Err(error) => {
                    say!(
                        "perfweave: cannot fetch {what} from {}",
                        server.without_password(&format!("{}: {error:#}", server.url))
                    );
                    servers.retain(|other| *other != server || error.is::<Unusable>());
                    is_known_miss = false;
                }
            }
        }
        if is_known_miss {
            let _ = self.draft_for(&path).and_then(|(empty, draft)| publish(&empty, draft, &path));
        }
        None
    }

    /// Creates the file that will become `path`. The file has no name until it is published, so an interrupted run
    /// leaves no partial file.
    fn draft_for(&self, path: &Path) -> Result<(File, Draft)> {
        let folder = folder_of(path);
        fs::create_dir_all(folder).and_then(|()| Draft::unnamed(folder)).with_context(|| {
            format!(
                "cannot write to {}; set DEBUGINFOD_CACHE_PATH",
                Printable::path(&self.cache_root)
            )
        })
    }

    /// Downloads a file into the cache, or returns `None` if the server lacks it. The request runs on a thread of its
    /// own, so that one timeout covers the name lookup, the connection and a server that stops sending.
    fn download(
        &self,
        server: &Server,
        id: BuildId,
        resource: &str,
        path: &Path,
        what: &str,
    ) -> Result<Option<File>> {
        let ((file, draft), (steps, incoming)) = (self.draft_for(path)?, mpsc::channel());
        let request = self.agent.get(format!("{}/buildid/{id}/{resource}", server.url));
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = request.config().proxy(server.proxy(|name| env::var(name).ok())?).build();
        let (written, bytes_limit) = (file.try_clone()?, self.bytes_limit);
        std::thread::Builder::new().name("perfweave-fetch".into()).spawn(move || {
            let _ = steps.send(Step::Done(receive(request, written, bytes_limit, &steps)));
        })?;
        let style = ProgressStyle::with_template("{wide_msg} {bytes} of {total_bytes}")?;
        let progress = ProgressBar::no_length()
            .with_style(style)
            .with_message(format!("Fetching {what}"))
            .with_finish(ProgressFinish::AndClear);
        let start = Instant::now();
        let headers = loop {
            progress.tick();
            let time_left = self.time_limit.saturating_sub(start.elapsed());
            match incoming.recv_timeout(self.timeout.min(time_left)) {
                Ok(Step::Progress(bytes, total)) => {
                    progress.set_length(total.unwrap_or(bytes));
                    progress.set_position(bytes);
                }
                Ok(Step::Done(reply)) => match reply? {
                    Some(headers) => break headers,
                    None => return Ok(None),
                },
                Err(RecvTimeoutError::Timeout) if time_left < self.timeout => {
                    bail!(Unusable("it takes longer than DEBUGINFOD_MAXTIME".into()))
                }
                Err(_) => bail!(
                    "it stalled for {} s, and is not asked again; DEBUGINFOD_TIMEOUT sets the wait",
                    self.timeout.as_secs()
                ),
            }
        };
        drop(progress);
        check(&file, id, server, &headers).map_err(|error| Unusable(format!("{error:#}")))?;
        publish(&file, draft, path)?;
        say!("Fetched {what} ({})", HumanBytes(file.metadata()?.len()));
        Ok(Some(reopen(&file)?))
    }
}

/// Checks a download's build id, its length and, if the server needs one, its signature. gdb and perf trust whatever is
/// in the cache, so a file that fails these checks must never go there.
fn check(file: &File, id: BuildId, server: &Server, headers: &HeaderMap) -> Result<()> {
    let stated_bytes =
        headers.get("x-debuginfod-size").and_then(|size| size.to_str().ok()?.parse().ok());
    let bytes = file.metadata()?.len();
    ensure!(has_build_id(file, id), "it sent a file of another build");
    // A reply without a length ends wherever its connection does.
    ensure!(
        stated_bytes.is_none_or(|stated: u64| stated == bytes) && is_whole(file),
        "its reply was cut off"
    );
    if server.needs_signature {
        let signature = headers.get("x-debuginfod-imasignature").map(|value| value.as_bytes());
        signature::verify(&fs::read(descriptor_path(file))?, signature)
            .context("it is under ima:enforcing")?;
    }
    Ok(())
}

fn publish(file: &File, draft: Draft, path: &Path) -> Result<()> {
    Ok(draft.into_named(file, folder_of(path))?.persist(path)?)
}

/// A failure that concerns only one file, after which the server is still worth asking for others.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unusable(String);

fn receive(
    request: ureq::RequestBuilder<ureq::typestate::WithoutBody>,
    mut file: File,
    bytes_limit: u64,
    steps: &Sender<Step>,
) -> Result<Option<HeaderMap>> {
    let (head, body) = match request.call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(None),
        response => response?.into_parts(),
    };
    let (total, mut body, mut bytes) = (body.content_length(), body.into_reader(), 0);
    loop {
        ensure!(
            total.unwrap_or(bytes) <= bytes_limit,
            Unusable(format!("it is over {}; raise DEBUGINFOD_MAXSIZE", HumanBytes(bytes_limit)))
        );
        match io::copy(&mut body.by_ref().take(STEP_BYTES), &mut file)? {
            0 => return Ok(Some(head.headers)),
            copied => bytes += copied,
        }
        ensure!(steps.send(Step::Progress(bytes, total)).is_ok(), "nobody waits for it");
    }
}

fn is_recent_miss(file: &File) -> bool {
    let age = |file: fs::Metadata| file.modified().ok()?.elapsed().ok().filter(|_| file.len() == 0);
    file.metadata().ok().and_then(age).is_some_and(|age| age < MISS_LIFETIME)
}

/// Reads a limit from an environment variable, or returns `usual` if the variable is unset or empty. A value of zero or
/// less asks for no limit, and gives `None`.
fn limit(variable: &str, usual: Option<u64>) -> Result<Option<u64>> {
    let Some(text) = env::var_os(variable).filter(|text| !text.is_empty()) else {
        return Ok(usual);
    };
    let number: i64 = (text.to_string_lossy().trim().parse().ok())
        .with_context(|| format!("{variable} is not a whole number; correct it, or unset it"))?;
    Ok((number > 0).then_some(number as u64))
}

fn cache_root() -> PathBuf {
    let folder =
        |variable| env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = folder("HOME").unwrap_or_default();
    let former = Some(home.join(".debuginfod_client_cache")).filter(|former| former.is_dir());
    let caches = folder("XDG_CACHE_HOME").unwrap_or(home.join(".cache"));
    folder("DEBUGINFOD_CACHE_PATH").or(former).unwrap_or(caches.join("debuginfod_client"))
}
