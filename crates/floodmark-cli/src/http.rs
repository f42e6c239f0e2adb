//! As much HTTP as the viewer and the metrics need: one request to a connection.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use floodmark_view::page::POLICY;

const MAX_REQUEST_BYTES: usize = 1 << 18;
const MAX_HEADERS: usize = 100;
/// Each connection has a thread, so this bounds the threads that clients take from the job.
const MAX_CONNECTIONS: usize = 128;
/// For the whole of a request, and again for its response, so that slow clients give up their threads.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Request {
    pub method: String,
    /// The path, without its query.
    pub path: String,
    pub host: Option<String>,
    pub origin: Option<String>,
    pub body: Vec<u8>,
    /// The two ends of its connection.
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

pub struct Response {
    /// Such as `200 OK`.
    pub status: &'static str,
    pub media_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn ok(media_type: &'static str, body: impl Into<String>) -> Self {
        Self { status: "200 OK", media_type, body: body.into() }
    }

    pub fn refusal(status: &'static str, reason: impl Into<String>) -> Self {
        Self { status, media_type: "text/plain", body: reason.into() }
    }
}

type Respond<'a> = dyn Fn(&Request) -> Response + Sync + 'a;

pub fn serve(listener: &TcpListener, respond: &Respond<'_>) {
    let tickets = Arc::new(());
    thread::scope(|scope| {
        let has_room = |_: &_| Arc::strong_count(&tickets) <= MAX_CONNECTIONS;
        for connection in listener.incoming().filter(has_room) {
            let serve_connection = |connection| {
                let ticket = Arc::clone(&tickets);
                thread::Builder::new().spawn_scoped(scope, move || {
                    let _ticket = ticket;
                    serve_connection(connection, respond)
                })
            };
            // Out of descriptors or threads, which is temporary.
            if connection.and_then(serve_connection).is_err() {
                thread::sleep(Duration::from_millis(100));
            }
        }
    });
}

/// A socket's own timeout starts again at each call, so a byte at a time would never reach it.
struct TimedStream<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl<'a> TimedStream<'a> {
    fn new(stream: &'a TcpStream, timeout: Duration) -> Self {
        Self { stream, deadline: Instant::now() + timeout }
    }

    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

impl Read for TimedStream<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.time_left()?))?;
        self.stream.read(bytes)
    }
}

impl Write for TimedStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn serve_connection(stream: TcpStream, respond: &Respond<'_>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Response { status, media_type, body } = match read(&stream, TIMEOUT) {
        Ok(request) => respond(&request),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Response::refusal("400 Bad Request", error.to_string())
        }
        Err(error) => return Err(error),
    };
    let message = format!(
        "HTTP/1.1 {status}\r\n\
         Content-Type: {media_type}; charset=utf-8\r\n\
         Content-Length: {}\r\n\
         Content-Security-Policy: {POLICY}\r\n\
         Cross-Origin-Resource-Policy: same-origin\r\n\
         Referrer-Policy: same-origin\r\n\
         X-Content-Type-Options: nosniff\r\n\
         Cache-Control: no-store\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    );
    TimedStream::new(&stream, TIMEOUT).write_all(message.as_bytes())
}

fn read(stream: &TcpStream, timeout: Duration) -> io::Result<Request> {
    let mut timed = TimedStream::new(stream, timeout);
    let (mut bytes, mut more) = (Vec::new(), [0; 4096]);
    loop {
        match timed.read(&mut more)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => bytes.extend(&more[..count]),
        }
        if let Some(request) = parse(&bytes, stream.peer_addr()?, stream.local_addr()?)? {
            return Ok(request);
        }
    }
}

/// `None` until the request's head is complete.
fn parse(bytes: &[u8], peer: SocketAddr, local: SocketAddr) -> io::Result<Option<Request>> {
    let invalid = |reason: &str| io::Error::new(io::ErrorKind::InvalidData, reason);
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let status = head.parse(bytes).map_err(|_| invalid("this is not an HTTP request"))?;
    let header = |name: &str| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| String::from_utf8_lossy(header.value).into_owned())
    };
    let length = header("content-length").map_or(Ok(0), |length| length.parse::<usize>());
    let length = length.map_err(|_| invalid("Content-Length is not a number"))?;
    if bytes.len().max(length) > MAX_REQUEST_BYTES {
        return Err(invalid("the request is too long"));
    }
    let httparse::Status::Complete(start) = status else { return Ok(None) };
    Ok(bytes.get(start..start + length).map(|body| Request {
        method: head.method.unwrap_or_default().to_owned(),
        path: head.path.unwrap_or_default().split('?').next().unwrap_or_default().to_owned(),
        host: header("host"),
        origin: header("origin"),
        body: body.to_vec(),
        peer,
        local,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_comes_a_byte_at_a_time_runs_out_of_time() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (stream, _) = listener.accept().unwrap();
        thread::spawn(move || {
            (0..1000).try_for_each(|_| {
                thread::sleep(Duration::from_millis(10));
                client.write_all(b"A")
            })
        });
        let kind = read(&stream, Duration::from_millis(200)).err().map(|error| error.kind());
        assert!(
            matches!(kind, Some(io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)),
            "{kind:?}"
        );
    }
}
