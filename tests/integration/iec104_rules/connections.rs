//! Sequence numbers, STARTDT and STOPDT, and a second controlling station.

use detector::behaviour::Behaviour;

use super::session_builder::*;
use crate::support::learned_site::LearnedSite;
use crate::support::wire::{CLIENT, SERVER};

fn encode_interrogation(common_address: u16) -> Vec<u8> {
    encode_asdu(100, ACTIVATION, common_address, 0, &[20])
}

/// Learns five minutes in which [`OTHER_HOST`] holds a redundant connection, if `has_standby` is true.
fn learn_station(has_standby: bool) -> LearnedSite {
    let mut session = Session::start();
    let mut standby = Session::connect_beside(&session, OTHER_HOST);
    session.exchange_asdu(&encode_interrogation(COMMON_ADDRESS), 7).report_values(18);
    if has_standby {
        session.merge_session(standby.send_test_frames(18));
    }
    LearnedSite::learn(&session.capture)
}

#[test]
fn a_wrap_a_capture_gap_and_a_reset_at_startdt_are_not_sequence_errors() {
    let mut session = Session::start();
    session.capture.packets.clear();
    session.sequences = [0x7FFF, 0x7FFD];
    session.report_values(6);
    let frame = session.encode_frame(SERVER, &encode_asdu(11, 3, COMMON_ADDRESS, 1, &[1, 0, 0]));
    session.capture.send_uncaptured(SERVER, &frame);
    session.report_values(3).send_function(STOP).send_function(START).sequences = [0; 2];
    assert_eq!(session.report_values(15).list_untrained_pages(), []);
}

#[test]
fn a_repeated_frame_is_a_replay_and_the_return_to_the_sequence_is_no_second_alert() {
    let mut session = Session::start();
    let frame = session.encode_frame(SERVER, &encode_asdu(1, 3, COMMON_ADDRESS, 2, &[1]));
    session.capture.send_data(SERVER, &frame);
    session.report_values(3).capture.send_data(SERVER, &frame);
    assert_eq!(session.report_values(3).list_untrained_pages(), [Behaviour::ReplayedMessage]);
}

#[test]
fn a_wrong_send_or_receive_sequence_number_is_an_injection() {
    let mut session = Session::start();
    session.sequences[SERVER] += 5;
    assert_eq!(session.report_values(1).list_untrained_pages(), [Behaviour::InjectedMessage]);
    for receive_sequence in [3, 5000] {
        let pages = Session::start().send_acknowledgement(receive_sequence).list_untrained_pages();
        assert_eq!(pages, [Behaviour::InjectedMessage], "{receive_sequence}");
    }
}

#[test]
fn data_transfer_that_stays_stopped_pages_until_it_is_accepted() {
    let site = learn_station(false);
    let mut paused = Session::start();
    paused.send_function(STOP).send_test_frames(6).send_function(START).report_values(12);
    assert_eq!(paused.list_pages(&site), []);

    let mut stopped = Session::start();
    stopped.send_function(STOP).send_test_frames(13);
    assert_eq!(stopped.list_untrained_pages(), [Behaviour::DisableUnsolicited]);
    let alerts = site.list_paging_alerts(&stopped.capture);
    site.accept_alert(alerts.iter().find(|alert| alert.behaviour == Behaviour::DisableUnsolicited).unwrap());
    assert!(!stopped.list_pages(&site).contains(&Behaviour::DisableUnsolicited));
}

#[test]
fn a_switchover_to_a_redundant_connection_is_quiet_in_either_order() {
    let site = learn_station(true);
    for stop_delay_count in [0, 3] {
        let mut session = Session::start();
        let mut standby = Session::connect_beside(&session, OTHER_HOST);
        standby.send_test_frames(2).send_function(START).exchange_asdu(&encode_interrogation(COMMON_ADDRESS), 7);
        session.report_values(1 + stop_delay_count).send_function(STOP).send_test_frames(15);
        session.merge_session(standby.report_values(17));
        assert_eq!(session.list_pages(&site), []);
        assert_eq!(session.list_untrained_pages(), []);
    }
}

/// Returns a session beside which [`OTHER_HOST`] starts data transfer. `continue_master` adds the master's frames.
fn start_second_host(continue_master: impl FnOnce(&mut Session)) -> Session {
    let mut session = Session::start();
    let mut other = Session::connect_beside(&session, OTHER_HOST);
    session.capture.advance_time(parsers::Duration::SECOND);
    continue_master(&mut session);
    session.merge_session(other.send_function(START).report_values(8));
    session
}

#[test]
fn an_unknown_host_takes_over_only_if_the_master_loses_its_values() {
    let site = learn_station(false);
    let mut closed = start_second_host(|session| _ = session.capture.close_connection());
    assert_eq!(closed.list_pages(&site), [Behaviour::MasterTakeover]);
    let mut unserved = start_second_host(|session| _ = session.send_test_frames(8));
    assert_eq!(unserved.list_pages(&site), [Behaviour::MasterTakeover]);
    let mut served = start_second_host(|session| _ = session.report_values(8));
    assert_eq!(served.list_pages(&site), [Behaviour::IdentityRead]);

    assert_eq!(closed.list_untrained_pages(), []);
    assert!(closed.list_untrained_alerts().iter().any(|alert| alert.behaviour == Behaviour::MasterTakeover));
}

#[test]
fn two_started_connections_of_the_master_page_unless_learning_had_them() {
    let mut session = Session::start();
    let mut second = Session::connect_beside(&session, MASTER);
    session.report_values(12).merge_session(second.send_function(START).report_values(12));
    assert_eq!(session.list_pages(&learn_station(false)), [Behaviour::ConcurrentRead]);
    let site = LearnedSite::learn(&session.capture);
    assert_eq!(session.list_pages(&site), []);
}

#[test]
fn a_foreign_interrogation_is_a_read_also_at_the_global_address() {
    let site = learn_station(false);
    for common_address in [COMMON_ADDRESS, 0xFFFF] {
        let mut session = Session::start();
        let mut other = Session::connect_beside(&session, OTHER_HOST);
        other.send_function(START).send_asdu(CLIENT, &encode_interrogation(common_address));
        assert_eq!(session.report_values(3).merge_session(&other).list_pages(&site), [Behaviour::UnauthorizedRead]);
    }
}

#[test]
fn the_master_interrogating_unknown_common_addresses_is_a_scan() {
    let mut session = Session::start();
    for common_address in 20..28 {
        session.send_asdu(CLIENT, &encode_interrogation(common_address)).report_values(1);
    }
    assert_eq!(session.list_pages(&learn_station(false)), [Behaviour::UnitScan]);
}

#[test]
fn an_end_of_initialisation_is_a_note_unless_a_reset_was_commanded() {
    let has_restart_note = |session: &mut Session| {
        let alerts = session.send_asdu(SERVER, &encode_asdu(70, 4, COMMON_ADDRESS, 0, &[0])).list_untrained_alerts();
        alerts.iter().flat_map(|alert| &alert.evidence).any(|entry| entry.behaviour == Behaviour::DeviceRestarted)
    };
    assert!(has_restart_note(&mut Session::start()));
    let reset = encode_asdu(105, ACTIVATION, COMMON_ADDRESS, 0, &[1]);
    assert!(!has_restart_note(Session::start().exchange_asdu(&reset, 7)));
}
