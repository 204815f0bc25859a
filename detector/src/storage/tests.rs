use super::*;

/// The working type orders its fields differently from its schema, and has one that is not stored.
#[derive(Debug, PartialEq)]
struct Counter {
    cache: Vec<u8>,
    count: u32,
    label: String,
}

stored_schema! {
    struct Counter { label: String, count: u32, #[serde(skip)] cache: Vec<u8> }
}
impl_section!(Counter, "counter");

/// A later release's version of [`Counter`].
#[derive(Debug, PartialEq)]
struct CounterV2 {
    counter: Counter,
    limit: Option<u32>,
}

impl Section for CounterV2 {
    const NAME: &str = "counter";
    const VERSION: u16 = 2;

    fn to_payload(&self) -> impl Serialize {
        (&self.counter, self.limit)
    }

    fn decode(version: u16, payload: &mut Payload) -> Result<Self, DecodeError> {
        let counter = payload.read_value()?;
        let limit = if version >= 2 { payload.read_value()? } else { None };
        Ok(CounterV2 { counter, limit })
    }
}

fn create_counter() -> Counter {
    Counter { cache: Vec::new(), count: 300, label: "a".into() }
}

fn encode<S: Section>(names: &[&str], section: &S) -> Vec<u8> {
    let mut writer = ContainerWriter::new(Vec::new());
    for name in names {
        writer.write_named_section(name, Some(section)).unwrap();
    }
    writer.finish().unwrap()
}

fn decode<S: Section>(bytes: &[u8]) -> Result<S, StorageError> {
    let mut reader = ContainerReader::parse(bytes)?;
    let section = reader.take_section()?;
    reader.finish()?;
    Ok(section)
}

#[test]
fn the_schema_alone_determines_the_stored_bytes() {
    let bytes = encode(&["counter"], &Counter { cache: vec![9], ..create_counter() });
    let section = b"\x07counter\x01\x04\x01a\xAC\x02";
    let section_checksum = crc32fast::hash(section).to_le_bytes();
    let container_checksum = crc32fast::hash(&section_checksum).to_le_bytes();
    assert_eq!(bytes, [&section[..], &section_checksum, &[0], &container_checksum].concat());
    assert_eq!(decode(&bytes), Ok(create_counter()));
}

#[test]
fn a_section_larger_than_the_write_buffer_round_trips() {
    let counter = Counter { label: "x".repeat(100_000), ..create_counter() };
    assert_eq!(decode(&encode(&["counter"], &counter)), Ok(counter));
}

#[test]
fn an_older_section_version_is_migrated_and_a_newer_one_is_rejected() {
    let migrated = decode(&encode(&["counter"], &create_counter()));
    assert_eq!(migrated, Ok(CounterV2 { counter: create_counter(), limit: None }));

    let newer = encode(&["counter"], &CounterV2 { counter: create_counter(), limit: Some(1) });
    let expected = StorageError::UnsupportedVersion { section: "counter".into(), version: 2, max_version: 1 };
    assert_eq!(decode::<Counter>(&newer), Err(expected));
}

#[test]
fn unknown_missing_and_duplicate_sections_are_rejected_by_name() {
    let get_error = |names| decode::<Counter>(&encode(names, &create_counter())).unwrap_err();
    assert_eq!(get_error(&["counter", "iec104"]), StorageError::UnknownSection("iec104".into()));
    assert_eq!(get_error(&[]), StorageError::MissingSection("counter".into()));
    assert_eq!(get_error(&["counter", "counter"]), StorageError::DuplicateSection("counter".into()));
}

#[test]
fn a_payload_must_be_consumed_exactly() {
    struct Padded(Counter, u8);
    stored_schema! { struct Padded(Counter, u8); }
    impl_section!(Padded, "counter");

    let expected = || Some(StorageError::Decode { section: "counter".into(), cause: DecodeError::Malformed });
    assert_eq!(decode::<Counter>(&encode(&["counter"], &Padded(create_counter(), 0))).err(), expected());
    assert_eq!(decode::<Padded>(&encode(&["counter"], &create_counter())).err(), expected());
}
