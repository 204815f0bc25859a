//! Decodes CP56Time2a and CP24Time2a (IEC 60870-5-101, 7.2.6.18 and 7.2.6.19). They have no time zone, and are read
//! as UTC.

use jiff::civil::{Date, date};
use nom::Parser;

use crate::nom_number::{le_u16, u8};
use crate::nom_result::NomResult;
use crate::time::{Duration, Timestamp};

const EPOCH_DATE: Date = date(1970, 1, 1);
const MILLISECONDS_PER_MINUTE: u16 = 60_000;
/// Set in the minute octet if the sender's clock is not synchronized.
const INVALID: u8 = 0x80;

pub struct TaggedTime {
    pub time: Timestamp,
    pub is_marked_invalid: bool,
}

/// Parses a time `tag` of either length. A short one has only the time within the hour, and gets the hour that puts it
/// nearest to `now`. Returns `None` if a field is out of range.
#[inline]
pub fn parse_time_tag(tag: &[u8], now: Timestamp) -> Option<TaggedTime> {
    let fields: NomResult<_> = (le_u16, u8).parse(tag);
    let (date_and_hour, (milliseconds, minute_octet)) = fields.ok()?;
    let minute = minute_octet & 0x3F;
    if milliseconds >= MILLISECONDS_PER_MINUTE || minute >= 60 {
        return None;
    }
    let offset = Duration::from_mins(minute.into()) + Duration::from_millis(milliseconds.into());
    let hour_start = match *date_and_hour {
        [hour, day, month, year] => {
            let hour = Some(hour & 0x1F).filter(|hour| *hour < 24)?;
            // Some stations count the years from 1900.
            let year = 2000 + i16::from(year & 0x7F) % 100;
            let date = Date::new(year, (month & 0x0F) as i8, (day & 0x1F) as i8).ok()?;
            Timestamp::from_secs(date.duration_since(EPOCH_DATE).as_secs()) + Duration::from_hours(hour.into())
        }
        _ => (now - offset + Duration::from_mins(30)).floor(Duration::HOUR),
    };
    Some(TaggedTime { time: hour_start + offset, is_marked_invalid: minute_octet & INVALID != 0 })
}
