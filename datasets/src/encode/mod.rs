//! Protocol encoders, and the simulated tap that collects their frames.

pub mod dnp3;
pub mod fragments;
pub mod frames;
pub mod iec104;
pub mod modbus;
pub mod tap;
pub mod tcp;
pub mod umas;
