//! Decides whether a message on a sensor's command topic is authentic, addressed to it, fresh and new.
//!
//! Freshness depends on no wall clock. The sensor announces a random nonce, which a transmission must repeat. The
//! nonce is replaced by the monotonic clock and at each start, so a recorded message soon becomes useless.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use ed25519_dalek::{SIGNATURE_LENGTH, VerifyingKey};

use super::{Rejection, RejectionCause, Transmission, abbreviate_text, parse_frame, verify_frame};
use crate::runtime::{generate_secret, read_wall_clock};

/// A nonce is announced for this long, and accepted for twice as long.
const NONCE_INTERVAL: Duration = Duration::from_mins(10);

/// A nonce with this many transmissions is replaced early.
const MAX_NONCE_TRANSMISSIONS: usize = 10_000;

struct Nonce {
    value: String,
    created_at: Instant,
    /// Of the transmissions that were accepted with it.
    signatures: HashSet<[u8; SIGNATURE_LENGTH]>,
}

#[derive(Default)]
pub struct CommandVerifier {
    /// The current nonce, and then the previous one.
    nonces: Vec<Nonce>,
}

fn build_rejection(cause: RejectionCause, detail: &str) -> Rejection {
    Rejection { time: read_wall_clock(), cause, detail: abbreviate_text(detail) }
}

impl CommandVerifier {
    /// Returns the nonce to announce at `now`, after replacing it if that is due.
    pub fn refresh_nonce(&mut self, now: Instant) -> Result<String> {
        let is_current =
            |nonce: &Nonce| now < nonce.created_at + NONCE_INTERVAL && nonce.signatures.len() < MAX_NONCE_TRANSMISSIONS;
        if !self.nonces.first().is_some_and(is_current) {
            self.nonces.insert(0, Nonce { value: generate_secret()?, created_at: now, signatures: HashSet::new() });
            self.nonces.truncate(2);
        }
        Ok(self.nonces[0].value.clone())
    }

    /// Returns the transmission in `payload` and its chunk, if `sensor` is to act on it. Nothing is parsed before the
    /// signature is verified. `was_executed` returns true for the id of a command that the sensor has executed.
    pub fn verify_message<'a>(
        &mut self,
        sensor: &str,
        keys: &[VerifyingKey],
        payload: &'a [u8],
        now: Instant,
        was_executed: impl FnOnce(&str) -> bool,
    ) -> Result<(Transmission, &'a [u8]), Rejection> {
        use RejectionCause::*;
        let forgery_detail =
            if keys.is_empty() { "the settings name no key in hub.keys" } else { "no key in hub.keys has signed it" };
        let (signature, frame) = verify_frame(keys, payload).ok_or_else(|| build_rejection(Forged, forgery_detail))?;
        let (transmission, chunk): (Transmission, _) =
            parse_frame(frame).map_err(|error| build_rejection(Malformed, &format!("{error:#}")))?;
        let id = &transmission.command.id;
        let reject = |cause, predicate: &str| Err(build_rejection(cause, &format!("command {id} {predicate}")));
        if transmission.command.sensor != sensor {
            return reject(Misaddressed, &format!("is for the sensor {}", transmission.command.sensor));
        }
        let is_match =
            |nonce: &&mut Nonce| nonce.value == transmission.nonce && now < nonce.created_at + 2 * NONCE_INTERVAL;
        match self.nonces.iter_mut().find(is_match).map(|nonce| nonce.signatures.insert(signature.to_bytes())) {
            Some(true) => Ok((transmission, chunk)),
            Some(false) => reject(Replayed, "repeats an earlier message"),
            None if was_executed(id) => reject(Replayed, "was executed before, and has an expired nonce"),
            None => reject(Expired, "has an expired nonce"),
        }
    }
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::SigningKey;

    use super::*;
    use crate::remote::{Command, CommandBody, encode_frame, sign_frame};

    #[test]
    fn nonce_expires_after_two_intervals_even_if_it_was_not_replaced() {
        let key = SigningKey::from_bytes(&[7; 32]);
        let start = Instant::now();
        for is_replaced in [false, true] {
            let mut verifier = CommandVerifier::default();
            let nonce = verifier.refresh_nonce(start).unwrap();
            if is_replaced {
                assert_ne!(verifier.refresh_nonce(start + NONCE_INTERVAL).unwrap(), nonce);
            }
            let causes = [19, 20].map(|minute| {
                let body = CommandBody::FetchCapture { alert: "a".into() };
                let command = Command {
                    id: minute.to_string(),
                    sensor: "north".into(),
                    user: "u".into(),
                    reason: "".into(),
                    body,
                };
                let transmission =
                    Transmission { nonce: nonce.clone(), send_time: read_wall_clock(), offset: 0, command };
                let payload = sign_frame(&key, &encode_frame(&transmission, &[]).unwrap());
                let now = start + Duration::from_mins(minute);
                let result = verifier.verify_message("north", &[key.verifying_key()], &payload, now, |_| false);
                result.err().map(|rejection| rejection.cause)
            });
            assert_eq!(causes, [None, Some(RejectionCause::Expired)]);
        }
    }
}
