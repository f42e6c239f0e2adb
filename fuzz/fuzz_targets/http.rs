//! The HTTP server of the viewer and the metrics, on a loopback port of this process.

#![no_main]

#[allow(dead_code, reason = "only the command reads a request's fields")]
#[path = "../../crates/floodmark-cli/src/http.rs"]
mod http;

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;

fn respond(_: &http::Request) -> http::Response {
    http::Response::ok("text/plain", "")
}

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || http::serve(&listener, &respond));
    address
});

fn send(request: &[u8]) -> io::Result<u64> {
    let mut stream = TcpStream::connect(*SERVER)?;
    stream.write_all(request)?;
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut stream, &mut io::sink())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The server may refuse and close before all is sent. A panic in its threads ends the fuzzer.
    let _ = send(data);
});
