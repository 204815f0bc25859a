//! The verification of messages.

use ed25519_dalek::SigningKey;

use super::*;

const SITE_COUNT: usize = 5;
/// Indices in [`ModelKind::ALL`].
const TLS_INDEX: usize = 0;
const MODBUS_INDEX: usize = 1;

fn create_key(site: usize) -> SigningKey {
    SigningKey::from_bytes(&[site as u8; 32])
}

fn create_federation(aggregation_method: AggregationMethod) -> Federation {
    let sites = (0..SITE_COUNT).map(|site| (site.to_string(), create_key(site).verifying_key())).collect();
    Federation { name: "region".into(), coordinator: "0".into(), sites, round_count: 20, aggregation_method }
}

#[test]
fn forged_stale_and_non_finite_updates_are_rejected() {
    let federation = create_federation(AggregationMethod::Robust);
    let global = GlobalModel::create_initial(&federation, 7);
    let create_update = |weight: f32| {
        let mut weights = global.models[MODBUS_INDEX].weights.clone();
        weights[3] = weight;
        ClientUpdate { run_id: 7, round: 0, models: [None, Some(ClientWeights { row_count: 10, weights }), None, None] }
    };
    let sign_update = |site_name: &str, signer, update| {
        federation.sign_message(site_name, &create_key(signer), FederationMessage::Update(update))
    };
    let get_error = |bytes: Vec<u8>| federation.verify_message(&bytes).unwrap_err();
    let get_sender = || "1".to_owned();

    let valid_bytes = sign_update("1", 1, create_update(0.5));
    assert_eq!(
        federation.verify_message(&valid_bytes),
        Ok((get_sender(), FederationMessage::Update(create_update(0.5))))
    );
    assert_eq!(get_error(sign_update("1", 2, create_update(0.5))), MessageError::InvalidSignature(get_sender()));
    assert_eq!(get_error(sign_update("9", 9, create_update(0.5))), MessageError::UnknownSite("9".into()));
    for weight in [f32::NAN, f32::INFINITY, 1e30] {
        assert_eq!(get_error(sign_update("1", 1, create_update(weight))), MessageError::InvalidWeights(get_sender()));
    }
    let models = [Some(ClientWeights { row_count: 10, weights: vec![0.0] }), None, None, None];
    let too_few_weights = sign_update("1", 1, ClientUpdate { models, ..create_update(0.5) });
    assert_eq!(get_error(too_few_weights), MessageError::InvalidWeights(get_sender()));
    let client_global = federation.sign_message("1", &create_key(1), FederationMessage::Global(global.clone()));
    assert_eq!(get_error(client_global), MessageError::NotCoordinator(get_sender()));
    let other_federation = Federation { name: "elsewhere".into(), ..federation.clone() };
    let other_bytes = other_federation.sign_message("1", &create_key(1), FederationMessage::Update(create_update(0.5)));
    assert_eq!(get_error(other_bytes), MessageError::WrongFederation("elsewhere".into()));
    for index in (0..120).chain((120..valid_bytes.len()).step_by(997)) {
        let mut damaged = valid_bytes.clone();
        damaged[index] ^= 1;
        assert!(federation.verify_message(&damaged).is_err(), "byte {index}");
        assert!(federation.verify_message(&valid_bytes[..index]).is_err(), "length {index}");
    }

    let mut round = FederationRound::new(&federation, global.clone());
    for stale in [ClientUpdate { round: 1, ..create_update(0.5) }, ClientUpdate { run_id: 6, ..create_update(0.5) }] {
        assert_eq!(round.add_update(get_sender(), stale), Err(MessageError::StaleUpdate(get_sender())));
    }
    assert_eq!(round.add_update(get_sender(), create_update(0.5)), Ok(()));
    assert_eq!(round.add_update(get_sender(), create_update(0.7)), Err(MessageError::DuplicateUpdate(get_sender())));
    let next = round.finish();
    assert_eq!(next.round, 1);
    assert_eq!(next.models[TLS_INDEX], global.models[TLS_INDEX]);
    assert_eq!(next.models[MODBUS_INDEX].site_count, 1);
    assert!((next.models[MODBUS_INDEX].weights[3] - 0.5).abs() < 1e-6);
}

#[test]
fn a_tie_counts_half_in_the_auc() {
    assert_eq!(compute_auc(&[1.0, 2.0], &[2.0, 3.0]), 0.875);
}
