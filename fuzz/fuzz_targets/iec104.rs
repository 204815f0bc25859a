//! IEC 104's framing, ASDUs, roles and transactions: raw bytes, or an arbitrary ASDU behind a valid APCI.
#![no_main]

use gridtap_fuzz::decode_steps;
use gridtap_fuzz::wire::encode_iec104;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    decode_steps(2404, input, |_, selector, data| {
        if selector >= 8 && data.len() <= 251 { encode_iec104((selector & 7).into(), 0, data) } else { data.to_vec() }
    });
});
