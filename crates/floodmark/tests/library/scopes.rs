//! Scopes and steps across tasks and threads.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use floodmark::{FutureExt, Level, Scope};

use crate::device_pool;

pub fn path() -> Option<String> {
    Scope::current().path().map(str::to_owned)
}

async fn yield_once() {
    let mut has_yielded = false;
    let once = |_: &mut Context| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    };
    std::future::poll_fn(once).await;
}

fn poll<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn a_task_takes_its_scope_and_step_to_another_thread() {
    let (profiler, pool) = device_pool(Level::Blocks);
    let decode = async {
        yield_once().await;
        pool.alloc(1, ());
    };
    let request = async { decode.in_scope("decode").await };
    let mut task = pin!(request.in_scope("request").then_step(&profiler));
    assert!(poll(task.as_mut()).is_pending());
    assert_eq!((path(), profiler.snapshot().steps), (None, 0));
    std::thread::scope(|threads| {
        threads.spawn(|| assert!(poll(task.as_mut()).is_ready() && path().is_none()));
    });
    let snapshot = profiler.snapshot();
    assert_eq!(snapshot.pools[0].sites[0].origin.scope.as_deref(), Some("request.decode"));
    assert_eq!(snapshot.steps, 1);
}

#[test]
fn a_guard_held_across_an_await_stays_with_its_task() {
    let task = || {
        let inner = async {
            let _inner = floodmark::scope("inner");
            yield_once().await;
            path()
        };
        Box::pin(inner.in_scope("task"))
    };
    let (mut finished, mut cancelled) = (task(), task());
    let _executor = floodmark::scope("executor");
    assert!(poll(finished.as_mut()).is_pending() && poll(cancelled.as_mut()).is_pending());
    assert_eq!(poll(finished.as_mut()), Poll::Ready(Some("task.inner".to_owned())));
    drop(cancelled);
    assert_eq!(path().as_deref(), Some("executor"));
}
