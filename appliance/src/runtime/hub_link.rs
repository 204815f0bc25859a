//! The queues between a sensor's MQTT connection and the threads that exchange messages with a hub.
//!
//! These messages use QoS 0 and yield to alerts. Any of them may be lost, so each exchange must be repeatable.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use detector::Profile;
use ed25519_dalek::VerifyingKey;

use super::lock;

const MAX_OUTGOING_MESSAGES: usize = 128;
const MAX_INCOMING_MESSAGES: usize = 16;

pub struct LinkMessage {
    /// The topic levels after `gridtap/<sensor>/`.
    pub subtopic: String,
    pub payload: Vec<u8>,
    pub retain: bool,
}

/// An established connection to the broker.
#[derive(Clone, Copy, PartialEq)]
pub struct LinkConnection {
    /// Differs for each connection. A broker that has restarted may have lost the retained messages.
    pub number: u64,
    pub max_payload_bytes: usize,
}

/// What the execution of a hub's commands needs of the settings in force. The default obeys no command.
#[derive(Clone, Default)]
pub struct CommandSettings {
    pub keys: Vec<VerifyingKey>,
    /// True if an offered policy or profile needs no approval at the sensor.
    pub approves_offers: bool,
    pub policy_path: Option<PathBuf>,
    /// The profile in force, whose point list a policy refers to.
    pub profile: Arc<Profile>,
}

#[derive(Default)]
struct LinkState {
    command_settings: CommandSettings,
    connection: Option<LinkConnection>,
    connection_count: u64,
    outgoing: VecDeque<LinkMessage>,
    incoming: Vec<LinkMessage>,
}

/// Clones share the queues. No method blocks.
#[derive(Clone, Default)]
pub struct HubLink {
    state: Arc<Mutex<LinkState>>,
}

impl HubLink {
    pub fn set_command_settings(&self, settings: CommandSettings) {
        lock(&self.state).command_settings = settings;
    }

    pub fn get_command_settings(&self) -> CommandSettings {
        lock(&self.state).command_settings.clone()
    }

    pub fn open_connection(&self, max_payload_bytes: usize) {
        let mut state = lock(&self.state);
        state.connection_count += 1;
        state.connection = Some(LinkConnection { number: state.connection_count, max_payload_bytes });
    }

    /// Discards the outgoing messages.
    pub fn close_connection(&self) {
        let mut state = lock(&self.state);
        state.connection = None;
        state.outgoing.clear();
    }

    pub fn get_connection(&self) -> Option<LinkConnection> {
        lock(&self.state).connection
    }

    /// Returns false if there is no connection, `message` exceeds its size limit, or the queue is full.
    pub fn push_outgoing(&self, message: LinkMessage) -> bool {
        let mut state = lock(&self.state);
        let is_accepted = state.outgoing.len() < MAX_OUTGOING_MESSAGES
            && state.connection.is_some_and(|connection| message.payload.len() <= connection.max_payload_bytes);
        state.outgoing.extend(is_accepted.then_some(message));
        is_accepted
    }

    pub fn pop_outgoing(&self) -> Option<LinkMessage> {
        lock(&self.state).outgoing.pop_front()
    }

    /// Drops `message` if the queue is full.
    pub fn push_incoming(&self, message: LinkMessage) {
        let mut state = lock(&self.state);
        if state.incoming.len() < MAX_INCOMING_MESSAGES {
            state.incoming.push(message);
        }
    }

    /// Returns the messages received since the last call, oldest first. They are untrusted input.
    pub fn take_incoming(&self) -> Vec<LinkMessage> {
        std::mem::take(&mut lock(&self.state).incoming)
    }
}
