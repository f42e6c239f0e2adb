//! Files that are no profile, or are past a limit.

use std::io::{Read, repeat};

use crate::{fixture, refusal};

#[test]
fn a_wrong_file_is_named() {
    let cases: [(&[u8], &str); 15] = [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04\0\0\x08\x08model/data.pkl", "model checkpoint"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "model checkpoint"),
        (b"\x40\0\0\0\0\0\0\0{\"weight\":{}}", "safetensors"),
        (b"GGUF\x03\0\0\0", "model checkpoint"),
        (b"\x04\x22\x4d\x18\x40\x40\xc0\x70\x08\0\0\xfa\x04memray\0\x0d\0\0\0", "memray capture"),
        (b"\x04\x22\x4d\x18\x40\x40\xc0\x70\x08\0\0\xfa\x04other", "lz4 -dc"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"{\"hidden_size\": 384}", "`hidden_size`"),
        (b"{\"traceEvents\": []}", "profile_memory=True"),
        (b"\x80\x04}.", "not a PyTorch memory snapshot"),
        (b"epoch,loss\n1,0.5\n", "`epoch,loss`"),
        (b"\x0a\x04\x08\x01\x10\x02\x32\0\x32\x03cpu\x32\x02ns", "measures `cpu`"),
        (b"\x1f\x8b\x08\0\0\0", "gzip data is cut short"),
    ];
    for (file, cause) in cases {
        let message = refusal(file);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_pickle_that_names_code_is_refused_by_that_name() {
    let files: [&[u8]; 2] = [
        b"\x80\x02ccollections\nOrderedDict\n)R.",
        b"\x80\x04\x8c\x0bcollections\x8c\x0bOrderedDict\x93)R.",
    ];
    for file in files {
        assert!(refusal(file).contains("`collections.OrderedDict`"));
    }
}

#[test]
fn a_snapshot_or_a_trace_cut_anywhere_is_refused() {
    for name in ["protocol-5.pickle", "profiler.json", "grow-dhat.json"] {
        let file = fixture(name);
        for length in (2..file.trim_ascii_end().len()).step_by(7) {
            assert!(refusal(&file[..length]).contains("cut short"), "{name} at {length}");
        }
    }
}

/// Each stream is endless, so only a limit can end it.
#[test]
fn input_past_a_limit_is_refused_without_being_read() {
    let cases: [(&[u8], u8, &str); 7] = [
        (b"\x80\x04", b'(', "levels of nesting"),
        (b"\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\x7f", b'a', "one string or line"),
        (b"{\"a\":", b'[', "levels of nesting"),
        (b"{\"traceEvents\":[\"", b'a', "one string or line"),
        (b"{", b' ', "one string or line"),
        (b"v 10400 3\ns ", b'a', "one string or line"),
        (b"timestamp_ms,event,size_bytes,source\n", b'1', "one string or line"),
    ];
    for (start, filler, limit) in cases {
        let message = refusal(start.chain(repeat(filler)));
        assert!(message.contains(limit), "{message}");
    }
}
