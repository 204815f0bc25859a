//! Measures a device that the baseline lacks while a known master polls it, so that accepting one alert adds all its
//! entries.

use parsers::{Duration, Mac, Message, Timestamp};

use crate::asset::device::Device;
use crate::baseline::BaselineEntry;

/// A device counts as polled, and not only probed, once it has responded this often and over this long.
const MIN_RESPONSE_COUNT: u32 = 3;
const MIN_DURATION: Duration = Duration::from_secs(30);

pub struct NewDevice {
    mac: Mac,
    response_count: u32,
    first_seen: Timestamp,
    last_seen: Timestamp,
    longest_gap: Duration,
}

impl NewDevice {
    /// `response` is not counted until it is passed to [`NewDevice::on_response`].
    pub fn new(response: &Message) -> NewDevice {
        NewDevice {
            mac: response.src.mac,
            response_count: 0,
            first_seen: response.time,
            last_seen: response.time,
            longest_gap: Duration::ZERO,
        }
    }

    pub fn on_response(&mut self, time: Timestamp) {
        self.response_count = self.response_count.saturating_add(1);
        self.longest_gap = self.longest_gap.max(time - self.last_seen);
        self.last_seen = time;
    }

    /// Returns the longest gap between responses, or `None` until the device counts as polled.
    fn get_silence_seconds(&self) -> Option<u64> {
        let is_polled = self.response_count >= MIN_RESPONSE_COUNT && self.last_seen - self.first_seen >= MIN_DURATION;
        is_polled.then(|| self.longest_gap.as_secs_ceil())
    }

    /// Returns a value that grows whenever the result of [`NewDevice::to_entries`] changes materially.
    pub fn get_magnitude(&self) -> u64 {
        1 + self.get_silence_seconds().unwrap_or(0)
    }

    /// Returns the entries that make the sender of `request` a master of its receiver.
    pub fn to_entries(&self, request: &Message) -> [BaselineEntry; 3] {
        let device = Device::from_message(request);
        let silence = self.get_silence_seconds().filter(|_| !device.is_global_unit());
        [
            BaselineEntry::from_host(device.ip, self.mac),
            BaselineEntry::Device { device, peak: 0, silence },
            BaselineEntry::Link { master: request.src.ip, device, address: request.get_link_source(), peak: 0 },
        ]
    }
}
