//! The sections in which a [`TrainingEngine`] is saved: one for each trainer.

use std::io::{self, Write};

use parsers::Timestamp;

use super::{AttackInterval, InputState, TrainingEngine};
use crate::asset::device::{Device, DeviceTable};
use crate::detectors::DetectorTrainers;
use crate::storage::{ContainerReader, ContainerWriter, Payload, StorageError, impl_section, stored_schema};

stored_schema! {
    struct InputState { attacks: Vec<AttackInterval>, is_in_attack: bool, has_rows: bool, has_packets: bool }
    struct AttackInterval { start: Timestamp, end: Timestamp }
}
impl_section!(InputState, "input-state");

impl TrainingEngine {
    pub fn write_sections(&self, writer: &mut ContainerWriter<impl Write>) -> io::Result<()> {
        let TrainingEngine { devices, points, baseline_trainer, filter, trainers, input, thread_count: _ } = self;
        writer.write_section(&devices.as_slice().to_vec())?;
        writer.write_section(points)?;
        writer.write_section(baseline_trainer)?;
        writer.write_section(filter)?;
        trainers.write_sections(writer)?;
        writer.write_section(input)
    }

    /// Takes the sections that [`TrainingEngine::write_sections`] wrote, and leaves any others in `reader`.
    pub fn take_sections(reader: &mut ContainerReader) -> Result<TrainingEngine, StorageError> {
        Ok(TrainingEngine {
            devices: DeviceTable::new(&reader.take_section::<Vec<Device>>()?),
            points: reader.take_section()?,
            baseline_trainer: reader.take_section()?,
            filter: reader.take_section()?,
            trainers: DetectorTrainers::take_sections(reader)?,
            input: reader.take_section()?,
            thread_count: 1,
        })
    }

    /// Reads the engine in a checkpoint of format version 1. The order of the reads is the layout of that version.
    #[allow(clippy::needless_update, reason = "a detector that is registered later has no section in version 1")]
    pub fn decode_v1(body: &mut Payload) -> Result<TrainingEngine, StorageError> {
        Ok(TrainingEngine {
            devices: DeviceTable::new(&body.read_v1_section::<Vec<Device>>()?),
            points: body.read_v1_section()?,
            baseline_trainer: body.read_v1_section()?,
            filter: body.read_v1_section()?,
            trainers: DetectorTrainers {
                traffic: Some(body.read_v1_section()?),
                process: Some(body.read_v1_section()?),
                classifier: body.read_optional_v1_section()?,
                host_flow: body.read_optional_v1_section()?,
                host_tls: Some(body.read_v1_section()?),
                ..DetectorTrainers::default()
            },
            input: body.read_v1_section()?,
            thread_count: 1,
        })
    }
}
