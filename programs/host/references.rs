//! Leaks for 20 steps, in the way that the first argument names. With a second, ends in SIGKILL.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

const STEP_BYTES: usize = 512 << 10;

static CACHE: LazyLock<Mutex<HashMap<u32, Vec<u8>>>> = LazyLock::new(Mutex::default);

thread_local!(static SEEN: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

struct Node {
    _payload: Vec<u8>,
    peer: RefCell<Option<Rc<Node>>>,
}

unsafe extern "C" {
    safe fn raise(signal: i32) -> i32;
}

fn cycle(payload: Vec<u8>) {
    let parent = Rc::new(Node { _payload: payload, peer: RefCell::new(None) });
    let child = Rc::new(Node { _payload: Vec::new(), peer: RefCell::new(Some(parent.clone())) });
    *black_box(parent).peer.borrow_mut() = Some(child);
}

fn remember(payload: Vec<u8>) {
    let mut seen = SEEN.take();
    seen.push(payload);
    SEEN.set(seen);
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let mut kept = Vec::new();
    for step in 0..20 {
        black_box(format!("request {step}"));
        let payload = black_box(vec![1; STEP_BYTES]);
        match &*arguments[0] {
            "cycle" => cycle(payload),
            "static" => drop(CACHE.lock().unwrap().insert(step, payload)),
            "thread_local" => remember(payload),
            _ => kept.push(Rc::new(payload)),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    if arguments.len() > 1 {
        raise(9);
    }
    black_box(kept);
}
