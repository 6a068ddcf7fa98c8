//! Serves the metrics, on a thread of its own. A client can take nothing from capture, and from
//! other clients no more than one place among a few, for a few seconds.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::metrics::SharedMetrics;

/// One more connection ends the oldest.
const CONNECTIONS_LIMIT: usize = 16;
const REQUEST_BYTES_LIMIT: usize = 8 << 10;
const CONNECTION_TIME_LIMIT: Duration = Duration::from_secs(5);
/// Bounds the CPU time that a flood of connections can take.
const ACCEPT_GAP: Duration = Duration::from_millis(2);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns the address, with the port that was chosen if it was zero.
pub fn start(address: SocketAddr, metrics: Arc<SharedMetrics>) -> Result<SocketAddr> {
    let listener = std::net::TcpListener::bind(address).map_err(|error| {
        anyhow!("cannot listen on {address}: {}; give --listen another", error.kind())
    })?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    std::thread::Builder::new()
        .name("perfweave-serve".into())
        .spawn(move || LocalSet::new().block_on(&runtime, serve(listener, metrics)))?;
    Ok(address)
}

async fn serve(listener: TcpListener, metrics: Arc<SharedMetrics>) {
    let page = Rc::new(Page { metrics, latest: Default::default() });
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            open.retain(|connection| !connection.is_finished());
            open.drain(..(open.len() + 1).saturating_sub(CONNECTIONS_LIMIT))
                .for_each(|oldest| oldest.abort());
            open.push_back(spawn_local(timeout(
                CONNECTION_TIME_LIMIT,
                answer(stream, page.clone()),
            )));
        }
        sleep(ACCEPT_GAP).await;
    }
}

/// Clients that come together share one copy.
struct Page {
    metrics: Arc<SharedMetrics>,
    latest: Cell<Option<(Instant, Rc<str>)>>,
}

impl Page {
    fn text(&self) -> Rc<str> {
        const FRESH_FOR: Duration = Duration::from_millis(100);
        let fresh = self.latest.take().filter(|(made, _)| made.elapsed() < FRESH_FOR);
        let (made, text) = fresh.unwrap_or_else(|| {
            (Instant::now(), self.metrics.exposition().unwrap_or_default().into())
        });
        self.latest.set(Some((made, text.clone())));
        text
    }
}

async fn answer(mut stream: TcpStream, page: Rc<Page>) -> io::Result<()> {
    let (mut head, mut length) = (vec![0; REQUEST_BYTES_LIMIT], 0);
    let (status, wants_body) = loop {
        let read = stream.read(&mut head[length..]).await?;
        length += read;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head[..length]) {
            Ok(httparse::Status::Complete(_)) => {
                break (status_for(&request), request.method != Some("HEAD"));
            }
            Ok(httparse::Status::Partial) if read > 0 => {}
            _ => break ("400 Bad Request", true),
        }
    };
    let (kind, body) = match status {
        "200 OK" => (OPEN_METRICS, page.text()),
        _ => ("text/plain", "perfweave answers GET /metrics\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes()).await?;
    stream.write_all(if wants_body { body.as_bytes() } else { &[] }).await?;
    stream.shutdown().await
}

fn status_for(request: &httparse::Request) -> &'static str {
    match (request.method, request.path.and_then(|path| path.split('?').next())) {
        (Some("GET" | "HEAD"), Some("/metrics")) => "200 OK",
        (Some("GET" | "HEAD"), _) => "404 Not Found",
        _ => "405 Method Not Allowed",
    }
}
