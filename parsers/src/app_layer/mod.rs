//! Application-layer protocols: detection, framing and parsing.
//!
//! A protocol is a directory, a variant of `Protocol`, and its lines in `dispatch`. The directory defines `METADATA`, a
//! `Parser` that implements `AppLayerParser`, and a header type that implements `MessageSemantics`,
//! `MessageDisplay` and `WriteEcho`.

mod context;
mod dispatch;
mod display;
pub mod dnp3;
mod framer;
pub mod iec104;
mod metadata;
pub mod modbus;
mod parser;
pub mod ports;
mod probe;
mod semantics;
pub mod tls;
mod write_response;

pub use context::RESPONSE_TIMEOUT;
pub(crate) use context::{CLIENT, FlowVisibility, ParserContext, REORDER_WINDOW, SharedState};
pub use dispatch::ProtocolHeader;
pub use display::FieldValue;
pub(crate) use framer::Framer;
pub use metadata::{INVALID_STATE, ProtocolMetadata, Subfunction};
pub use write_response::EchoedFunctions;

/// One PDU, application fragment or link-only frame of any protocol.
pub type Message = crate::event::Message<ProtocolHeader>;
/// Anything that the decoder reports.
pub type Event = crate::event::Event<ProtocolHeader>;
/// Events in packet order, with the lists that their messages index.
pub type EventBatch = crate::event::EventBatch<ProtocolHeader>;
