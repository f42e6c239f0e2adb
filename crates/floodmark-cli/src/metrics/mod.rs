//! `floodmark run --metrics`: a thread follows the recording, and another serves what it last saw.

mod address;
mod families;
mod series;

use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use floodmark_format::NoSymbols;
use floodmark_live::Follower;

use crate::http::{self, Request, Response};
pub use address::Address;
use series::Registry;

const REFRESH: Duration = Duration::from_millis(500);

/// The text to serve, or why there is none.
type Latest = Arc<Mutex<Result<String, String>>>;

/// Follows the recording until the result is dropped.
pub fn export(listener: TcpListener, recording: &Path) -> Result<Sender<()>> {
    let follower =
        Follower::open(recording).context("cannot follow the recording")?.without_growth();
    let latest: Latest = Arc::new(Mutex::new(Ok(String::new())));
    let (served, (stop, stopped)) = (latest.clone(), mpsc::channel());
    thread::Builder::new().spawn(move || follow(follower, &latest, &stopped))?;
    let serve = move || http::serve(&listener, &|request| respond(request, &served));
    thread::Builder::new().spawn(serve)?;
    Ok(stop)
}

fn follow(mut follower: Follower, latest: &Latest, stopped: &Receiver<()>) {
    let (mut registry, mut pause) = (Registry::default(), REFRESH);
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let polled = follower.poll(&mut NoSymbols).map_err(|error| error.to_string());
        pause = if polled.is_ok() && follower.is_behind() { Duration::ZERO } else { REFRESH };
        let text = polled.map(|()| registry.render(&follower));
        *latest.lock().unwrap_or_else(PoisonError::into_inner) = text;
    }
}

fn respond(request: &Request, latest: &Latest) -> Response {
    if request.method != "GET" || request.path != "/metrics" {
        return Response::refusal("404 Not Found", "GET /metrics\n");
    }
    match &*latest.lock().unwrap_or_else(PoisonError::into_inner) {
        Ok(text) => Response::ok("text/plain; version=0.0.4", text),
        Err(error) => Response::refusal("500 Internal Server Error", error),
    }
}
