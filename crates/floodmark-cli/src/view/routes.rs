//! What the server serves, and to whom. No request names a file.

use std::sync::mpsc::{self, Sender};

use floodmark_view::{Progress, Query, page};
use serde_json::{Value, json};

use super::access::Access;
use crate::http::{Request, Response};

/// Work for the thread that holds the recordings.
pub enum Job {
    /// The reply goes to the sender.
    Answer(Query, Sender<String>),
    /// Open the same paths again.
    Reload,
}

pub struct Router {
    pub jobs: Sender<Job>,
    pub access: Access,
    pub can_reload: bool,
    pub progress: Progress,
}

impl Router {
    pub fn respond(&self, request: &Request) -> Response {
        if !is_from_own_page(request) {
            let reason = "the viewer answers only its own page, at localhost or 127.0.0.1";
            return Response::refusal("403 Forbidden", reason);
        }
        let Some(path) = self.access.admit(request) else {
            let reason =
                "this viewer is private; open the whole address that `floodmark view` printed";
            return Response::refusal("403 Forbidden", reason);
        };
        let ok = |body| Response::ok("application/json", body);
        match (&*request.method, path) {
            // Without its last slash, the page would look for its parts outside the token.
            ("GET", "") => {
                let again =
                    format!(r#"<meta http-equiv="refresh" content="0; url={}/">"#, request.path);
                Response::ok("text/html", again)
            }
            ("GET", "/") => Response::ok("text/html", page::served()),
            ("GET", "/viewer.js") => Response::ok("text/javascript", page::SCRIPT),
            ("GET", "/viewer.css") => Response::ok("text/css", page::STYLE),
            ("GET", "/progress") => ok(reply(Ok(self.progress.json()), "")),
            ("POST", "/query") => match serde_json::from_slice(&request.body) {
                Ok(query) => ok(self.answer(query)),
                Err(error) => Response::refusal("400 Bad Request", format!("bad query: {error}")),
            },
            ("POST", "/reload") if self.can_reload => {
                let _ = self.jobs.send(Job::Reload);
                ok(reply(Ok(Value::Null), ""))
            }
            ("POST", "/reload") => {
                ok(reply(Err("standard input cannot be read again".to_owned()), ""))
            }
            _ => Response::refusal("404 Not Found", "the viewer has no such page"),
        }
    }

    fn answer(&self, query: Query) -> String {
        let (sender, replied) = mpsc::channel();
        let _ = self.jobs.send(Job::Answer(query, sender));
        replied
            .recv()
            .unwrap_or_else(|_| reply(Err("the query failed; see the terminal".into()), ""))
    }
}

/// A query that has no answer is still a valid request, so its status is 200. `opening` changes
/// whenever the files are opened again, and the numbers in answers with it.
pub fn reply(answer: Result<Value, String>, opening: &str) -> String {
    match answer {
        Ok(answer) => format!(r#"{{"answer":{answer},"opening":"{opening}"}}"#),
        Err(message) => json!({ "error": message, "opening": opening }).to_string(),
    }
}

/// A request from another site shows in Origin or, after DNS rebinding, in Host.
/// Any port will do, since a tunnel may change it.
fn is_from_own_page(request: &Request) -> bool {
    let Some(host) = &request.host else { return false };
    let port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = port.map_or(&**host, |(name, _)| name);
    ["localhost", "127.0.0.1", "[::1]"].iter().any(|own| name.eq_ignore_ascii_case(own))
        && request.origin.as_ref().is_none_or(|origin| *origin == format!("http://{host}"))
}
