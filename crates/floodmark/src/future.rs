//! Scopes and steps that follow a task from thread to thread.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::{Profiler, Scope};

/// Ties a scope or a step to a future, on any executor.
///
/// ```
/// use floodmark::FutureExt;
///
/// # async fn decode() {}
/// async fn serve() {
///     decode().in_scope("decode").await;
/// }
/// let task = serve().in_scope("request").then_step(floodmark::global());
/// ```
pub trait FutureExt: Future + Sized {
    /// Runs the future in a scope within the current one, whenever and wherever it is polled.
    fn in_scope(self, name: &str) -> Scoped<Self> {
        let named = crate::scope::is_read().then(|| Scope::current().child(name));
        Scoped { future: Some(self), scope: named.unwrap_or_default() }
    }

    /// Runs the future in the current scope, as a spawned task otherwise would not.
    fn in_current_scope(self) -> Scoped<Self> {
        Scoped { future: Some(self), scope: Scope::current() }
    }

    /// Marks a [step](Profiler::step) when the future completes.
    fn then_step(self, profiler: &Profiler) -> Stepped<Self> {
        Stepped { future: self, profiler: profiler.clone() }
    }
}

impl<F: Future> FutureExt for F {}

pin_project! {
    /// A future that runs in a scope; see [`FutureExt::in_scope`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Scoped<F> {
        #[pin]
        future: Option<F>,
        scope: Scope,
    }

    impl<F> PinnedDrop for Scoped<F> {
        fn drop(this: Pin<&mut Self>) {
            // A cancelled future may hold guards, which must restore its scope and not the thread's.
            let mut this = this.project();
            let _swapped = Swapped::new(this.scope);
            this.future.set(None);
        }
    }
}

pin_project! {
    /// A future that ends a step; see [`FutureExt::then_step`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Stepped<F> {
        #[pin]
        future: F,
        profiler: Profiler,
    }
}

/// Exchanges a task's scope with the thread's, and back again even after a panic.
struct Swapped<'a>(&'a mut Scope);

impl<'a> Swapped<'a> {
    fn new(scope: &'a mut Scope) -> Self {
        let mut swapped = Self(scope);
        swapped.swap();
        swapped
    }

    fn swap(&mut self) {
        if crate::COMPILED {
            *self.0 = std::mem::take(self.0).install();
        }
    }
}

impl Drop for Swapped<'_> {
    fn drop(&mut self) {
        self.swap();
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _swapped = Swapped::new(this.scope);
        this.future.as_pin_mut().map_or(Poll::Pending, |future| future.poll(context))
    }
}

impl<F: Future> Future for Stepped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let output = ready!(this.future.poll(context));
        this.profiler.step();
        Poll::Ready(output)
    }
}
