//! The command, run as a user would, on programs whose allocations are known.
//! These need `gcc`, `g++` and `objcopy`.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod allocators;
mod attaching;
mod bundled;
mod comparing;
mod counting;
mod diagnosis;
mod drivers;
mod exporting;
mod fitting;
mod flight;
mod ggml;
mod habits;
mod header;
mod holders;
mod hosts;
mod importing;
mod joining;
mod kills;
mod launching;
mod loading;
mod manual;
mod native_references;
mod processes;
mod python;
mod ranks;
mod relaying;
mod released_json;
mod reporting;
mod signals;
mod stacks;
mod stored;
mod support;
mod symbols;
mod tampering;
mod teardown;
mod threads;
mod torch;
mod viewing;
mod vulkan;
mod watching;
