//! The analyses, on scripted programs whose answers are known.

mod budget;
mod growth;
mod oom;
mod passes;
mod phases;
mod program;
mod ranks;
mod replay;
mod steady;
