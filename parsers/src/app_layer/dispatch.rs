//! Static dispatch from the protocol enums to each protocol's directory. Outside those directories and [`Protocol`]
//! itself, this is the only file that lists the protocols.

use super::dnp3::{self, Dnp3Header};
use super::iec104::{self, Iec104Header};
use super::modbus::{self, ModbusHeader};
use crate::event::Protocol;

/// The protocol-specific fields of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolHeader {
    Modbus(ModbusHeader),
    Dnp3(Dnp3Header),
    Iec104(Iec104Header),
}

impl ProtocolHeader {
    #[inline]
    pub fn get_protocol(&self) -> Protocol {
        match self {
            ProtocolHeader::Modbus(_) => Protocol::Modbus,
            ProtocolHeader::Dnp3(_) => Protocol::Dnp3,
            ProtocolHeader::Iec104(_) => Protocol::Iec104,
        }
    }
}

/// One flow's parser for each protocol. It is a struct and not an enum, so that a pooled state keeps its buffers when
/// the next flow has another protocol.
#[derive(Default)]
pub struct ParserSet {
    pub(super) modbus: modbus::Parser,
    pub(super) dnp3: dnp3::Parser,
    pub(super) iec104: iec104::Parser,
}

/// The state that a protocol shares between all flows.
#[derive(Default)]
pub struct SharedParserState {
    pub(super) dnp3: dnp3::FragmentAssembler,
}

/// Evaluates `$body` with `$parser` bound to the parser of `$protocol` in `$set`, a reference to a [`ParserSet`].
macro_rules! dispatch_parser {
    ($set:expr, $protocol:expr, $parser:ident => $body:expr) => {
        match ($protocol, $set) {
            ($crate::event::Protocol::Modbus, $crate::app_layer::dispatch::ParserSet { modbus: $parser, .. }) => $body,
            ($crate::event::Protocol::Dnp3, $crate::app_layer::dispatch::ParserSet { dnp3: $parser, .. }) => $body,
            ($crate::event::Protocol::Iec104, $crate::app_layer::dispatch::ParserSet { iec104: $parser, .. }) => $body,
        }
    };
}

/// Evaluates `$body` with `$header` bound to the content of the [`ProtocolHeader`] `$value`.
macro_rules! dispatch_header {
    ($value:expr, $header:ident => $body:expr) => {
        match $value {
            $crate::app_layer::ProtocolHeader::Modbus($header) => $body,
            $crate::app_layer::ProtocolHeader::Dnp3($header) => $body,
            $crate::app_layer::ProtocolHeader::Iec104($header) => $body,
        }
    };
}

/// Evaluates `$body` with `$module` naming the module of the [`Protocol`] `$value`.
macro_rules! dispatch_protocol {
    ($value:expr, $module:ident => $body:expr) => {
        match $value {
            $crate::event::Protocol::Modbus => {
                use $crate::app_layer::modbus as $module;
                $body
            }
            $crate::event::Protocol::Dnp3 => {
                use $crate::app_layer::dnp3 as $module;
                $body
            }
            $crate::event::Protocol::Iec104 => {
                use $crate::app_layer::iec104 as $module;
                $body
            }
        }
    };
}

pub(super) use {dispatch_header, dispatch_parser, dispatch_protocol};
