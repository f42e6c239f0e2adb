//! The viewer's server and its export. `viewer/tests` uses the page itself, in a browser.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Sandbox, fail, skip, succeed};

struct Server {
    child: Child,
    host: String,
    token: String,
}

impl Server {
    fn start(sandbox: &Sandbox, options: &[&str]) -> Self {
        Self::of(sandbox.floodmark(&["view", "run.fmk"]).args(options))
    }

    fn of(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut url).unwrap();
        let (host, token) = url.trim().trim_start_matches("http://").split_once('/').unwrap();
        Self { child, host: host.to_owned(), token: token.trim_end_matches('/').to_owned() }
    }

    /// The status and the body.
    fn send(&self, line: &str, headers: &str, body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let request =
            format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    fn own(&self, line: &str, body: &str) -> (u16, String) {
        self.send(line, &format!("Host: {0}\r\nOrigin: http://{0}\r\n", self.host), body)
    }

    fn ask(&self, query: Value) -> Value {
        serde_json::from_str(&self.own("POST /query", &query.to_string()).1).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn recorded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("runtime.c", "program", &["-ldl"]);
    sandbox.record(&["./program"]);
    sandbox
}

#[test]
fn the_server_answers_only_its_own_page_on_loopback() {
    let sandbox = recorded();
    let server = Server::start(&sandbox, &[]);
    let (host, contents) = (&server.host, r#"{"ask": "contents"}"#);
    assert!(host.starts_with("127.0.0.1:"), "{host}");
    let cases = [
        (format!("Host: {host}\r\n"), 200),
        ("Host: localhost:9\r\nOrigin: http://localhost:9\r\n".to_owned(), 200),
        (String::new(), 403),
        ("Host: rebound.example\r\n".to_owned(), 403),
        ("Host: localhost.example:80\r\n".to_owned(), 403),
        (format!("Host: {host}\r\nOrigin: http://other.example\r\n"), 403),
        (format!("Host: {host}\r\nOrigin: http://127.0.0.1:1\r\n"), 403),
        (format!("Host: {host}\r\nOrigin: null\r\n"), 403),
    ];
    for (headers, status) in cases {
        assert_eq!(server.send("POST /query", &headers, contents).0, status, "{headers}");
    }
    for path in ["/run.fmk", "/../run.fmk", "/%2e%2e/program", "/viewer.js/../run.fmk", "/query"] {
        assert_eq!(server.own(&format!("GET {path}"), "").0, 404, "{path}");
    }
    assert!(server.own("GET /", "").1.contains("viewer.js"));
}

#[test]
fn as_root_another_user_needs_the_token_on_every_route() {
    const NOBODY: u32 = 65534;
    if !rustix::process::geteuid().is_root() {
        return skip("acting as another user needs root");
    }
    let sandbox = recorded();
    let server = Server::start(&sandbox, &[]);
    let status_for_nobody = |address: &str, method: &str, path: &str| {
        let port = server.host.rsplit(':').next().unwrap();
        let (host, body) = (&server.host, r#"{"ask": "contents"}"#);
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let script = r#"exec 3<>"/dev/tcp/$1/$2" && printf %s "$3" >&3 && head -n 1 <&3"#;
        let mut client = Command::new("bash");
        client.args(["-c", script, "-", address, port, &request]).current_dir("/");
        let output = client.uid(NOBODY).gid(NOBODY).output().unwrap();
        String::from_utf8(output.stdout).unwrap()[9..12].to_owned()
    };
    let routes = [
        "GET /",
        "GET /viewer.js",
        "GET /viewer.css",
        "GET /progress",
        "POST /query",
        "POST /reload",
    ];
    let almost = format!("{}{}", &server.token[..31], u8::from(server.token.ends_with('0')));
    for route in routes {
        let (method, path) = route.split_once(' ').unwrap();
        let statuses = ["", &format!("/{almost}"), &format!("/{}", server.token)]
            .map(|start| status_for_nobody("127.0.0.1", method, &format!("{start}{path}")));
        assert_eq!(statuses, ["403", "403", "200"], "{route}");
        assert_eq!(server.own(route, r#"{"ask": "contents"}"#).0, 200, "{route}");
    }
    assert_eq!(status_for_nobody("127.0.0.1", "GET", "/no/such/page"), "403");
}

/// A snapshot with a block from line 1 of each file.
fn snapshot_naming(files: &[String]) -> String {
    let blocks = (0..).zip(files).map(|(at, file): (u64, _)| {
        let frames = json!([{ "filename": file, "line": 1, "name": "main" }]);
        json!({ "size": 512, "requested_size": 512 - at, "state": "active_allocated", "frames": frames })
    });
    let segment = json!({
        "device": 0, "address": 1 << 20, "total_size": 512 * files.len(), "stream": 0,
        "segment_type": "small", "blocks": Vec::from_iter(blocks),
    });
    json!({ "segments": [segment], "device_traces": [] }).to_string()
}

#[test]
fn source_text_comes_only_from_code_within_the_allowed_folders() {
    let sandbox = Sandbox::new();
    let at = |name: &str| sandbox.path(name).display().to_string();
    ["work/.hidden", "copy/pkg"].iter().for_each(|it| fs::create_dir_all(at(it)).unwrap());
    let files =
        ["outside.py", "work/own.py", "work/.hidden/key.py", "work/notes.txt", "copy/pkg/moved.py"];
    files.iter().for_each(|it| fs::write(at(it), format!("\u{feff}text of {it}\r\n")).unwrap());
    for (link, target) in [
        ("out.py", "../outside.py"),
        ("up", ".."),
        ("passwd.py", "/etc/passwd"),
        ("notes.py", "notes.txt"),
    ] {
        symlink(target, at(&format!("work/{link}"))).unwrap();
    }
    succeed(Command::new("mkfifo").arg(at("work/pipe.py")));
    let relative =
        ["own.py", "/app/pkg/moved.py", "/etc/passwd", "../outside.py", "out.py", "up/outside.py"];
    let refused = [
        "passwd.py",
        ".hidden/key.py",
        "notes.txt",
        "notes.py",
        "pipe.py",
        "../../../../etc/passwd",
    ];
    let mut named = Vec::from_iter(relative.into_iter().chain(refused).map(String::from));
    named.extend([at("outside.py"), at("work/../outside.py"), at("work/own.py")]);
    fs::write(at("run.json"), snapshot_naming(&named)).unwrap();

    let shown = |folder: &str, options: &[&str]| {
        let mut command = sandbox.floodmark(&["view", &at("run.json")]);
        let server = Server::of(command.args(options).current_dir(folder));
        let about = json!({ "process": 0, "subject": 0, "when": "end" });
        let ask = |mut query: Value| {
            query.as_object_mut().unwrap().extend(about.as_object().unwrap().clone());
            server.ask(query)["answer"].take()
        };
        let rows = json!({ "search": "", "sort": "bytes", "ascending": false, "limit": 99 });
        let sites = ask(json!({ "ask": "sites", "group": "stack", "rows": rows }));
        let names = sites["names"].as_object().unwrap();
        assert_eq!(names.values().filter(|name| name["source"].is_string()).count(), named.len());
        let sources =
            names.values().map(|name| ask(json!({ "ask": "source", "key": name["source"] })));
        let mut texts = Vec::from_iter(
            sources.filter_map(|it| Some(it["text"]["lines"][0]["text"].as_str()?.to_owned())),
        );
        texts.sort();
        texts
    };
    let (own, moved) = ("text of work/own.py", "text of copy/pkg/moved.py");
    assert_eq!(shown(&at("work"), &[]), [own, own]);
    assert_eq!(shown(&at("work"), &["--source", "../copy"]), [moved, own, own]);
    assert_eq!(shown("/", &[]), [""; 0]);
    assert_eq!(shown("/", &["--source", "/etc"]), [""; 0]);
    fail(&mut sandbox.floodmark(&["view", "run.json", "--source", "absent"]), 2, &["--source"]);
}

#[test]
fn bad_queries_are_explained_and_extreme_ones_answered() {
    let sandbox = recorded();
    let server = Server::start(&sandbox, &[]);
    assert_eq!(server.own("POST /query", r#"{"ask": "source", "path": "program"}"#).0, 400);
    let refusal = server.ask(json!({ "ask": "overview", "process": 7 }));
    assert!(refusal["error"].as_str().unwrap().contains("no such process"));
    for (from, to) in [(0, u64::MAX), (u64::MAX, u64::MAX), (9, 0)] {
        for ask in ["timeline", "lifetimes", "flame"] {
            let range = json!({ "from": from, "to": to });
            let reply = server.ask(json!({
                "ask": ask, "process": 0, "subject": 0, "by": "site", "frames": "all",
                "range": range, "when": { "range": range }, "columns": u64::MAX, "limit": u64::MAX,
            }));
            assert!(reply["answer"].is_object(), "{reply}");
        }
    }
    let port = server.host.rsplit(':').next().unwrap();
    fail(&mut sandbox.floodmark(&["view", "run.fmk", "--port", port]), 2, &["--port"]);
    fail(&mut sandbox.floodmark(&["view", "program"]), 2, &["cannot read program"]);
}

#[test]
fn a_recording_without_symbols_opens_no_local_file_unless_asked() {
    let sandbox = Sandbox::new();
    sandbox.compile("runtime.c", "program", &["-ldl"]);
    // With `floodmark` dead before the program starts, nothing looks its symbols up.
    sandbox.run(&["--", "sh", "-c", "kill -9 $PPID; exec ./program"]).output().unwrap();
    let names_its_source = |options| {
        let stacks = json!({ "ask": "stacks", "process": 1, "sites": [0] });
        Server::start(&sandbox, options).ask(stacks).to_string().contains("runtime.c")
    };
    assert_eq!([&[][..], &["--local-symbols"]].map(names_its_source), [false, true]);
}

#[test]
fn the_export_holds_no_name_in_the_clear() {
    let sandbox = recorded();
    succeed(&mut sandbox.floodmark(&["export", "run.fmk", "--to", "html", "-o", "run.html"]));
    let page = fs::read_to_string(sandbox.path("run.html")).unwrap();
    assert_eq!(page.matches("</script>").count(), 2);
    assert!(page.contains(r#""ask":"overview""#) && !page.contains("npu:0"));
}
