//! Serves the metrics, on a thread of its own. A stalled client cannot slow capture, and holds one
//! of a few connections for a few seconds at most.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::metrics::SharedMetrics;

/// The most connections that are open at once. A further connection ends the oldest.
const CONNECTIONS_LIMIT: usize = 16;
const REQUEST_BYTES_LIMIT: usize = 8 << 10;
const CONNECTION_TIME_LIMIT: Duration = Duration::from_secs(5);
/// The pause after each accepted connection. It bounds the CPU time that a flood of connections can take.
const ACCEPT_GAP: Duration = Duration::from_millis(2);
/// Clients that come within this time share one copy of the page.
const PAGE_AGE_LIMIT: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Starts the server, and returns the address that it listens on. If the given port was zero, the result has the port
/// that the kernel chose.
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
    let page = Rc::new(Page { metrics, latest: Cell::default() });
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(REQUEST_BYTES_LIMIT);
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            open.retain(|connection| !connection.is_finished());
            open.drain(..(open.len() + 1).saturating_sub(CONNECTIONS_LIMIT))
                .for_each(|oldest| oldest.abort());
            let page = page.clone();
            let service = service_fn(move |request| std::future::ready(page.answer(&request)));
            open.push_back(spawn_local(timeout(
                CONNECTION_TIME_LIMIT,
                http.serve_connection(TokioIo::new(stream), service),
            )));
        }
        sleep(ACCEPT_GAP).await;
    }
}

struct Page {
    metrics: Arc<SharedMetrics>,
    latest: Cell<Option<(Instant, Bytes)>>,
}

impl Page {
    fn text(&self) -> Bytes {
        let fresh = self.latest.take().filter(|(made, _)| made.elapsed() < PAGE_AGE_LIMIT);
        let (made, text) = fresh.unwrap_or_else(|| {
            (Instant::now(), self.metrics.exposition().unwrap_or_default().into())
        });
        self.latest.set(Some((made, text.clone())));
        text
    }

    fn answer<B>(&self, request: &Request<B>) -> hyper::http::Result<Response<Full<Bytes>>> {
        let refusal = |status| (status, "text/plain", "perfweave answers GET /metrics\n".into());
        let (status, kind, body) = match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/metrics") => {
                (StatusCode::OK, OPEN_METRICS, self.text())
            }
            (&Method::GET | &Method::HEAD, _) => refusal(StatusCode::NOT_FOUND),
            _ => refusal(StatusCode::METHOD_NOT_ALLOWED),
        };
        let response = Response::builder().status(status).header(header::CONTENT_TYPE, kind);
        response.header(header::ALLOW, "GET, HEAD").body(Full::new(body))
    }
}
