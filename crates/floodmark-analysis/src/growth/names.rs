//! What the name of a function says about a loop, where its events alone cannot.

use floodmark_format::{Frame, FrameKind};

/// Functions that go once through a model's layers, its parameters or the tokens of one reply.
const PASSES: &[&str] = &[
    "forward",
    "forward_t",
    "backward",
    "evaluate_function",
    "generate",
    "_apply",
    "_init_group",
    "load",
    "load_state_dict",
    "from_pretrained",
];
const IMPORTS: &[&str] =
    &["PyImport_ImportModuleLevelObject", "_find_and_load", "_dl_init", "Py_InitializeFromConfig"];
const EXITS: &[&str] = &["exit", "__run_exit_handlers", "Py_FinalizeEx", "_Py_Finalize"];

/// The kinds of function that matter to growth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Pass,
    /// A pass where it builds a model, and nothing special in a program that has none.
    Constructor,
    /// Loads a module, a shared library or the interpreter.
    Import,
    /// Runs Python code, whose frames may not have been recorded.
    Evaluation,
    /// Tears the process down.
    Exit,
    Other,
}

impl Function {
    pub fn of(frame: &Frame, is_users: bool) -> Self {
        match own_name(frame) {
            name if PASSES.contains(&name) => Self::Pass,
            "__init__" => Self::Constructor,
            "_PyEval_EvalFrameDefault" => Self::Evaluation,
            name if IMPORTS.contains(&name) => Self::Import,
            name if EXITS.contains(&name) && !is_users && frame.kind != FrameKind::Python => {
                Self::Exit
            }
            _ => Self::Other,
        }
    }
}

/// `forward` of `<a::B as c::D>::forward`, `B.forward`, `forward<f32>` or `B::forward(int)`.
fn own_name(frame: &Frame) -> &str {
    let name = frame.function.as_deref().unwrap_or_default();
    let name = if name.starts_with('<') { name.rsplit(">::").next().unwrap_or(name) } else { name };
    let name = name.split(['(', '<']).next().unwrap_or(name).trim_end_matches(':');
    name.rsplit([':', '.']).next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_in_every_language() {
        for name in [
            "forward",
            "GPT.forward",
            "<candle_nn::Linear as candle_core::Module>::forward",
            "bert::BertModel::forward",
            "forward<f32>",
            "Net::forward(at::Tensor const&)",
        ] {
            let frame = Frame { function: Some(name.into()), ..Frame::new(FrameKind::Native) };
            assert_eq!(own_name(&frame), "forward", "{name}");
        }
    }
}
