//! The library that `floodmark run` preloads: one thin adapter for each source of events.
//!
//! Each hook calls the function that it replaces and records the outcome. A release is timed before
//! the real call and an allocation after it, so that when two threads use one address in turn,
//! their events are in that order.

#![cfg(all(
    feature = "interpose",
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::todo,
    clippy::unimplemented,
    clippy::unreachable,
    clippy::unwrap_used
)]

#[macro_use]
mod arch;
#[macro_use]
mod observer;

mod adapter;
mod api;
mod bundled;
mod children;
mod deep_binding;
mod ending;
mod gauges;
mod ggml;
mod gpu;
mod heap;
mod late;
mod loading;
mod mappings;
mod memory;
mod python;
mod real;
mod references;
mod sandbox;
mod scopes;
mod shm;
mod startup;
mod teardown;
mod threads;
mod torch;
mod truncation;

// Loading the system's libgcc_s would displace a newer one that the program brings.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
