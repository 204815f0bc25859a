//! Secrets from the operating system's random number generator.

use anyhow::{Context, Result};

pub fn generate_random_bytes<const LENGTH: usize>() -> Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    getrandom::fill(&mut bytes).ok().context("cannot get random bytes from the operating system")?;
    Ok(bytes)
}

/// Returns 128 random bits in hexadecimal.
pub fn generate_secret() -> Result<String> {
    generate_random_bytes::<16>().map(hex::encode)
}
