//! Files that people give in place of a profile, and what to tell them.

use super::{quoted, text};

pub(super) const FORMATS: &str = "Floodmark reads its own recordings, PyTorch snapshots and \
    profiler traces, heaptrack, DHAT and pprof files, and the timeline CSVs of Floodmark, \
    tensorlogic and cuda-rust-wasm";

macro_rules! weights {
    ($what:literal) => {
        concat!(
            "this is ",
            $what,
            ": a model checkpoint, not a memory profile. Record the program that loads it with \
             `floodmark run`, or save a snapshot with torch.cuda.memory._dump_snapshot(PATH)"
        )
    };
}

/// How `torch.save` began a file before it used zip: a pickle of one magic number.
const LEGACY_CHECKPOINT: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

const LZ4: &[u8] = b"\x04\x22\x4d\x18";
const MEMRAY: &str = "this is a memray capture. Record the program with `floodmark run` instead";

const BY_PREFIX: &[(&[u8], &str)] = &[
    (
        b"version https://git-lfs",
        "this is a Git LFS pointer, not the file that it stands for. Run `git lfs pull`",
    ),
    (b"/annex/objects/", "this is a git-annex pointer. Run `git annex get` on it"),
    (b"GGUF", weights!("a GGUF file")),
    (b"\x89HDF\r\n", weights!("an HDF5 file")),
    (b"\x93NUMPY", "this is a NumPy array, not a memory profile"),
    (b"PAR1", "this is a Parquet table, which Floodmark writes but does not read"),
    (b"\x7fELF", "this is a program, not a profile. Record it with `floodmark run -- PROGRAM`"),
    (b"#!", "this is a script, not a profile. Record it with `floodmark run -- SCRIPT`"),
    (b"\xfd7zXZ\0", "this is compressed with xz. Pipe it in: `xz -dc FILE | floodmark report -`"),
    (b"BZh", "this is compressed with bzip2. Pipe it in: `bzip2 -dc FILE | floodmark report -`"),
    (b"\xd0\xcf\x11\xe0", "this is an Excel workbook. Save the sheet as CSV"),
    (b"heap profile:", "this is a heap profile in text form. Convert it with `pprof -proto`"),
    (b"heap_v2/", "this is a jemalloc heap profile. Convert it with `pprof -proto`"),
    (b"memray\0", MEMRAY),
    (LZ4, "this is compressed with LZ4. Pipe it in: `lz4 -dc FILE | floodmark report -`"),
    (b"desc:", "this is a massif file. Run Valgrind with --tool=dhat, or use `floodmark run`"),
    (b"(dp0\n", "this is a pickle of protocol 0. Save it with protocol 2 or later"),
    (b"}q\0(", "this is a pickle of protocol 1. Save it with protocol 2 or later"),
];

/// The message for a file that is known to be no profile.
pub(super) fn recognise(head: &[u8]) -> Option<&'static str> {
    let holds = |part: &[u8]| head.windows(part.len()).take(4096).any(|window| window == part);
    let start = &head.trim_ascii_start()[..head.trim_ascii_start().len().min(16)];
    let start = start.to_ascii_lowercase();
    Some(match head {
        _ if start.is_empty() && head.len() < 4096 => {
            "it is empty. The program may have died before it wrote its profile"
        }
        [b'P', b'K', 3, 4, ..] if holds(b"data.pkl") => weights!("an archive from torch.save"),
        [b'P', b'K', 3, 4, ..]
            if holds(b"[Content_Types].xml") || holds(b"xl/") || holds(b"spreadsheet") =>
        {
            "this is a spreadsheet's workbook. Save the sheet as CSV"
        }
        [b'P', b'K', 3, 4, ..] => "this is a zip archive. Unpack the profile from it first",
        // memray compresses its captures, which leaves their first bytes as they are.
        _ if head.starts_with(LZ4) && holds(b"memray\0") => MEMRAY,
        [0x80, _, rest @ ..] if rest.starts_with(LEGACY_CHECKPOINT) => {
            weights!("a file from torch.save")
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => weights!("a safetensors file"),
        [0x08, 1..=15, 0x12 | 0x1a | 0x3a, ..] => weights!("probably an ONNX file"),
        _ if head.get(257..262) == Some(b"ustar") => {
            "this is a tar archive. Unpack the profile from it first"
        }
        _ if start.starts_with(b"<!doctype") || start.starts_with(b"<html") => {
            "this is a web page. If a download gave it, fetch the raw file; if a viewer made \
             it, give the profile that it was made from"
        }
        _ => return BY_PREFIX.iter().find(|(prefix, _)| head.starts_with(prefix)).map(|m| m.1),
    })
}

/// The message for a file that nothing recognises.
pub(super) fn unknown(head: &[u8]) -> String {
    if !text::is_text(head) {
        return format!("it is in no format that Floodmark knows. {FORMATS}");
    }
    let head = text::decode(head);
    let first_line = quoted(head.trim_start().lines().next().unwrap_or_default());
    format!("it is text that begins {first_line}, with no header that Floodmark knows. {FORMATS}")
}
