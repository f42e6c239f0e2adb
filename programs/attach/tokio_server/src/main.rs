//! Answers `GET /N` with the sum of the lengths of the first 500 multiples of N, in decimal.
//! Ten times a second it prints its port, and its timer's worst delay in ms since the last line.

use std::io;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const TICK: Duration = Duration::from_millis(10);

async fn report_delays(port: u16) {
    let mut last = Instant::now();
    loop {
        let mut longest = Duration::ZERO;
        for _ in 0..10 {
            tokio::time::sleep(TICK).await;
            longest = longest.max(last.elapsed().saturating_sub(TICK));
            last = Instant::now();
        }
        println!("{port} {:.1}", longest.as_secs_f64() * 1e3);
    }
}

async fn serve(mut stream: TcpStream) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let path = line.strip_prefix("GET /").and_then(|rest| rest.split(' ').next());
        let Some(number) = path.and_then(|path| path.parse::<u64>().ok()) else { continue };
        let multiples: Vec<_> = (0..500).map(|factor| (number * factor).to_string()).collect();
        let body = multiples.concat().len().to_string();
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        writer.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

#[tokio::main(worker_threads = 2)]
async fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    tokio::spawn(report_delays(listener.local_addr()?.port()));
    loop {
        tokio::spawn(serve(listener.accept().await?.0));
    }
}
