use super::*;

/// The expected tables are PyTorch 2.16's own.
#[test]
fn lists_of_divisions_are_read_as_pytorch_reads_them() {
    let table = |list| parse_divisions(list).unwrap();
    assert_eq!(table("[8:1,32:2,>:8]"), [1, 1, 1, 1, 0, 2, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8]);
    assert_eq!(table("[256:2,1024:4]"), [2, 2, 2, 2, 2, 2, 2, 2, 2, 0, 4, 0, 0, 0, 0, 0]);
    assert_eq!(table("[>:4]"), [0, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4]);
}

#[test]
fn options_keep_their_order_and_lose_their_spaces() {
    let conf: Conf =
        " max_split_size_mb : 64, roundup_power2_divisions:[8:1, >:2],".parse().unwrap();
    assert_eq!(conf.to_string(), "max_split_size_mb:64,roundup_power2_divisions:[8:1,>:2]");
}

/// `validation/allocator/settings.py` holds the same file to PyTorch itself.
#[test]
fn settings_are_accepted_where_pytorch_accepts_them() {
    for line in include_str!("../../tests/fixtures/settings.tsv").lines() {
        let (verdict, conf) = line.split_once('\t').unwrap();
        assert_eq!(conf.parse::<Conf>().is_ok(), verdict == "accepted", "{conf}");
    }
    let conf: Conf = "large_segment_size_mb:64".parse().unwrap();
    assert_eq!(conf.rules.non_split_rounding_bytes, 64 * MIB);
}

#[test]
fn a_bad_option_is_named() {
    for bad in [
        "max_split_size_mb:19",
        "max_split_size_mb=128",
        "expandable_segments:true",
        "roundup_power2_divisions:3",
        "roundup_power2_divisions:[8:1",
        "garbage_collection_threshold:nan",
        "backend:cudaMallocAsync",
        "max_split:128",
    ] {
        assert!(bad.parse::<Conf>().unwrap_err().to_string().contains(bad), "{bad}");
    }
}
