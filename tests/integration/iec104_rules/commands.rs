//! Select before operate, and commands to one address after another.

use detector::behaviour::Behaviour;

use super::session_builder::*;
use crate::support::learned_site::LearnedSite;
use crate::support::wire::{CLIENT, SERVER, START_TIME};

const SELECTED_ADDRESS: u32 = 500;
const DIRECT_ADDRESS: u32 = 600;
const UNKNOWN_ADDRESS_CAUSE: u8 = 0x40 | 47;

/// Learns a station with one point that is selected and one that is not, and the commands of `add_commands`.
fn learn_station(add_commands: impl FnOnce(&mut Session)) -> LearnedSite {
    let mut session = Session::start();
    for state in [0, 1, 0, 1] {
        session.select_and_execute(SELECTED_ADDRESS, state).send_command(ACTIVATION, DIRECT_ADDRESS, state);
        session.report_values(6);
    }
    add_commands(&mut session);
    LearnedSite::learn(&session.capture)
}

#[test]
fn only_a_point_that_was_selected_in_learning_needs_a_select() {
    let site = learn_station(|_| {});
    assert_eq!(Session::start().select_and_execute(SELECTED_ADDRESS, 1).list_pages(&site), []);
    assert_eq!(Session::start().send_command(ACTIVATION, DIRECT_ADDRESS, 1).list_pages(&site), []);
    let pages = Session::start().send_command(ACTIVATION, SELECTED_ADDRESS, 1).list_pages(&site);
    assert_eq!(pages, [Behaviour::OperateWithoutSelect]);
}

#[test]
fn a_select_is_valid_for_one_recent_execute_of_its_state() {
    let site = learn_station(|_| {});
    let invalidations: [fn(&mut Session) -> &mut Session; 4] = [
        |session| session.send_command(ACTIVATION, SELECTED_ADDRESS, 1),
        |session| session.send_command(DEACTIVATION, SELECTED_ADDRESS, SELECT | 1),
        |session| session.send_command(ACTIVATION, SELECTED_ADDRESS, SELECT),
        |session| session.report_values(7),
    ];
    for invalidate_select in invalidations {
        let mut session = Session::start();
        invalidate_select(session.send_command(ACTIVATION, SELECTED_ADDRESS, SELECT | 1));
        let pages = session.send_command(ACTIVATION, SELECTED_ADDRESS, 1).list_pages(&site);
        assert_eq!(pages, [Behaviour::OperateWithoutSelect]);
    }
}

#[test]
fn a_select_that_the_tap_missed_or_that_preceded_the_capture_is_not_missing() {
    let site = learn_station(|_| {});
    let mut session = Session::start();
    for (side, cause) in [(CLIENT, ACTIVATION), (SERVER, ACTIVATION + 1)] {
        let frame =
            session.encode_frame(side, &encode_asdu(45, cause, COMMON_ADDRESS, SELECTED_ADDRESS, &[SELECT | 1]));
        session.capture.send_uncaptured(side, &frame);
    }
    assert_eq!(session.report_values(2).send_command(ACTIVATION, SELECTED_ADDRESS, 1).list_pages(&site), []);

    let mut session = Session::start();
    session.send_command(ACTIVATION, SELECTED_ADDRESS, SELECT | 1).capture.packets.clear();
    session.capture.now = START_TIME;
    assert_eq!(session.send_command(ACTIVATION, SELECTED_ADDRESS, 1).report_values(2).list_pages(&site), []);
}

#[test]
fn a_station_that_had_both_modes_on_one_point_in_learning_needs_no_select() {
    let selected_last = learn_station(|session| _ = session.select_and_execute(DIRECT_ADDRESS, 1));
    assert_eq!(Session::start().send_command(ACTIVATION, DIRECT_ADDRESS, 1).list_pages(&selected_last), []);
    let selected_first = learn_station(|session| _ = session.send_command(ACTIVATION, SELECTED_ADDRESS, 1));
    assert_eq!(Session::start().send_command(ACTIVATION, SELECTED_ADDRESS, 1).list_pages(&selected_first), []);
}

/// Sends a command to each of `addresses`, `pause_count` times ten seconds apart.
fn walk_addresses(addresses: impl Iterator<Item = u32>, pause_count: usize, response_cause: u8) -> Session {
    let mut session = Session::start();
    for address in addresses {
        session.exchange_asdu(&encode_asdu(45, ACTIVATION, COMMON_ADDRESS, address, &[1]), response_cause);
        session.report_values(pause_count);
    }
    session
}

#[test]
fn without_a_profile_a_walk_pages_if_it_is_fast_or_has_rejected_addresses() {
    assert_eq!(walk_addresses(100..108, 0, 7).list_untrained_pages(), [Behaviour::CommandWalk]);
    assert_eq!(walk_addresses((100..140).step_by(4).rev(), 0, 7).list_untrained_pages(), [Behaviour::CommandWalk]);
    assert_eq!(walk_addresses(100..108, 2, UNKNOWN_ADDRESS_CAUSE).list_untrained_pages(), [Behaviour::CommandWalk]);
    assert_eq!(walk_addresses(100..107, 0, 7).list_untrained_pages(), []);
    assert_eq!(walk_addresses(100..108, 2, 7).list_untrained_pages(), []);
    assert_eq!(walk_addresses([3, 1, 4, 2, 7, 5, 8, 6, 9].into_iter(), 0, 7).list_untrained_pages(), []);
}

#[test]
fn a_walk_is_one_alert_that_names_its_whole_range() {
    let alerts = learn_station(|_| {}).list_paging_alerts(&walk_addresses(100..112, 1, 7).capture);
    let [alert] = &alerts[..] else { panic!("{alerts:#?}") };
    assert_eq!(alert.behaviour, Behaviour::CommandWalk);
    assert!(alert.summary.contains("12 addresses from 100 to 111"), "{}", alert.summary);
}
