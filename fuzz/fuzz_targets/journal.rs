//! Arbitrary bytes as a store's recovery journal and as its audit journal. Each reader terminates, and finds no more
//! entries than fit in the input.
#![no_main]

const MIN_FRAME_BYTES: usize = 25;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(entry_count) = appliance::store::count_journal_entries(bytes) {
        assert!(entry_count <= bytes.len() / MIN_FRAME_BYTES);
    }
    // The same bytes as a history block, which must not cause a panic.
    let _ = appliance::store::count_block_rows(bytes);
    let verification = appliance::store::verify_audit_content(bytes).unwrap();
    assert!(verification.record_count as usize <= bytes.len() / MIN_FRAME_BYTES);
});
