//! What federated training achieves on synthetic sites, and which global models a site adopts.

use datasets::{SimulationConfig, SiteLayout};
use detector::Profile;
use detector::detectors::host_tls::{AutoencoderVariant, HostTlsTrainer, TlsAutoencoder, TlsFeatureRow};
use detector::federation::{
    AggregationMethod, ClientWeights, Federation, FederationRound, GlobalModel, ValidationReport, adopt_global_model,
    compute_auc, roll_back_adoption, train_client_update,
};
use detector::handler::{DetectorOutput, EventHandler};
use parsers::app_layer::tls::{ClientHello, ServerHello, TlsConnection};
use parsers::{Endpoint, Event, Mac, Timestamp};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::substation::Substation;

const SITE_COUNT: usize = 5;
const CONNECTION_COUNTS: [usize; SITE_COUNT] = [400, 400, 400, 400, 16];
const MALICIOUS_SITE: usize = 1;
const SMALL_SITE: usize = 4;
const LARGE_HONEST_SITES: [usize; 3] = [0, 2, 3];
const CLIENT_COUNT: u64 = 6;
/// The index in `ModelKind::ALL`.
const TLS_INDEX: usize = 0;
const ROUND_COUNT: u32 = 20;

/// `client_id` determines the ClientHello and `session_id` the record lengths, to which `rng` adds noise.
fn generate_connection(client_id: u64, session_id: u64, rng: &mut Pcg64Mcg) -> TlsConnection {
    let mut client_rng = Pcg64Mcg::seed_from_u64(client_id);
    let suites = [
        0x1301, 0x1302, 0x1303, 0xc02b, 0xc02c, 0xc02f, 0xc030, 0xcca8, 0xcca9, 0xc013, 0xc014, 0x9c, 0x9d, 0x2f, 0x35,
    ];
    let ciphers: Vec<u16> = suites.sample(&mut client_rng, 8).copied().collect();
    let extensions = [0, 5, 10, 11, 13, 16, 18, 21, 23, 35, 43, 45, 51].sample(&mut client_rng, 8).copied().collect();
    let mut session_rng = Pcg64Mcg::seed_from_u64(1000 + session_id);
    let generate_length = |_| {
        let size = 2f32.powf(session_rng.random_range(5.0..13.0) + rng.random_range(-0.5..0.5)) as i32;
        if session_rng.random() { size } else { -size }
    };
    let record_lengths: Vec<i32> =
        [-400, 100].into_iter().chain((0..6 + session_id % 12).map(generate_length)).collect();
    let byte_counts = [-1, 1].map(|sign| record_lengths.iter().map(|length| (length * sign).max(0) as u64).sum());
    let create_endpoint = |ip: [u8; 4], port| Endpoint { ip: ip.into(), port, mac: Mac::UNKNOWN };
    TlsConnection {
        time: Timestamp::from_secs(1),
        first_seen: Timestamp::EPOCH,
        last_seen: Timestamp::from_secs(1),
        frame_number: 1,
        client: create_endpoint([10, 0, 0, 1], 50_000),
        server: create_endpoint([198, 51, 100, 1], 443),
        packet_counts: [record_lengths.len() as u32; 2],
        byte_counts,
        server_hello: Some(ServerHello { version: 0x0303, cipher: ciphers[0], ..ServerHello::default() }),
        client_hello: Some(ClientHello { version: 0x0303, ciphers, extensions, ..ClientHello::default() }),
        record_lengths,
        is_complete: true,
        is_first: true,
        is_last: true,
    }
}

/// Each site uses four of the six clients. Half of the anomalous connections have an unknown client, and the other
/// half an unknown session.
fn generate_site_traffic(site: usize, count: usize, seed: u64, is_anomalous: bool) -> Vec<TlsConnection> {
    let rng = &mut Pcg64Mcg::seed_from_u64(seed * 10 + site as u64);
    let generate = |_| {
        let client_id = (site as u64 + rng.random_range(0..4)) % CLIENT_COUNT;
        let session_id = client_id * 2 + rng.random_range(0..2);
        let unknown_id = rng.random_range(100..10_000);
        match (is_anomalous, rng.random()) {
            (false, _) => generate_connection(client_id, session_id, rng),
            (true, true) => generate_connection(unknown_id, session_id, rng),
            (true, false) => generate_connection(client_id, unknown_id, rng),
        }
    };
    (0..count).map(generate).collect()
}

fn train_profile(connections: Vec<TlsConnection>) -> Profile {
    let mut trainer = HostTlsTrainer::default();
    trainer.variant = AutoencoderVariant::FeedForward;
    for connection in connections {
        trainer.on_event(&Event::Tls(Box::new(connection)), &mut DetectorOutput::default());
    }
    let mut profile = Profile::default();
    profile.models.host_tls = trainer.finish(&mut |_, _| {}).model;
    profile
}

fn get_tls_weights(profile: &Profile) -> &[f32] {
    profile.models.host_tls.as_ref().unwrap().network().weights()
}

/// Returns the AUC of `weights` on new connections of `site`.
fn measure_site_auc(weights: &[f32], site: usize) -> f32 {
    let network = TlsAutoencoder::with_weights(AutoencoderVariant::FeedForward, weights.to_vec()).unwrap();
    let compute_errors = |is_anomalous| {
        let connections = generate_site_traffic(site, 400, 2, is_anomalous);
        network.compute_errors(&Vec::from_iter(connections.iter().filter_map(TlsFeatureRow::from_connection)))
    };
    compute_auc(&compute_errors(false), &compute_errors(true))
}

/// Runs all rounds. `tamper` receives the round's global weights, and may change the update of [`MALICIOUS_SITE`].
fn run_federation(
    profiles: &[Profile],
    aggregation_method: AggregationMethod,
    round_count: u32,
    tamper: impl Fn(&[f32], &mut ClientWeights),
) -> GlobalModel {
    let federation = Federation {
        name: "region".into(),
        coordinator: "0".into(),
        sites: Default::default(),
        round_count,
        aggregation_method,
    };
    let mut global = GlobalModel::create_initial(&federation, 1);
    while !global.is_final() {
        let mut round = FederationRound::new(&federation, global.clone());
        for (site, profile) in profiles.iter().enumerate() {
            let mut update = train_client_update(profile, &global);
            if site == MALICIOUS_SITE {
                tamper(&global.models[TLS_INDEX].weights, update.models[TLS_INDEX].as_mut().unwrap());
            }
            round.add_update(site.to_string(), update).unwrap();
        }
        global = round.finish();
    }
    global
}

/// Claims the maximum row count, and multiplies the delta by minus ten.
fn invert_update(global_weights: &[f32], update: &mut ClientWeights) {
    update.row_count = u32::MAX;
    for (weight, old) in update.weights.iter_mut().zip(global_weights) {
        *weight = (old - 10.0 * (*weight - old)).clamp(-1e3, 1e3);
    }
}

struct MeanAuc {
    large_sites: f32,
    small_site: f32,
}

/// Evaluates each site with `get_weights(site)`, and prints the result as a Markdown table row.
fn report_auc<'a>(row_name: &str, get_weights: impl Fn(usize) -> &'a [f32]) -> MeanAuc {
    let measure = |site: usize| measure_site_auc(get_weights(site), site);
    let large_sites = LARGE_HONEST_SITES.into_iter().map(measure).sum::<f32>() / LARGE_HONEST_SITES.len() as f32;
    let small_site = measure(SMALL_SITE);
    println!("| {row_name} | {large_sites:.3} | {small_site:.3} |");
    MeanAuc { large_sites, small_site }
}

#[track_caller]
fn assert_within_tolerance(actual: &MeanAuc, reference: &MeanAuc) {
    assert!(actual.large_sites > reference.large_sites - 0.02);
    assert!(actual.small_site > reference.small_site - 0.02);
}

/// With `--nocapture`, it prints the AUC table of the manual.
#[test]
fn federation_improves_a_small_site_matches_pooled_training_and_tolerates_a_malicious_site() {
    use AggregationMethod::{Robust, Weighted};
    let datasets: Vec<_> =
        (0..SITE_COUNT).map(|site| generate_site_traffic(site, CONNECTION_COUNTS[site], 1, false)).collect();
    let profiles: Vec<_> = datasets.iter().cloned().map(train_profile).collect();
    let mut pooled_connections = datasets.concat();
    rand::seq::SliceRandom::shuffle(&mut pooled_connections[..], &mut Pcg64Mcg::seed_from_u64(0));
    let pooled_profile = train_profile(pooled_connections);
    let robust = run_federation(&profiles, Robust, ROUND_COUNT, |_, _| {});
    let weighted = run_federation(&profiles, Weighted, ROUND_COUNT, |_, _| {});
    let attacked_robust = run_federation(&profiles, Robust, ROUND_COUNT, invert_update);
    let attacked_weighted = run_federation(&profiles, Weighted, ROUND_COUNT, invert_update);

    let mut poisoned_profiles = profiles.clone();
    poisoned_profiles[MALICIOUS_SITE] = train_profile(generate_site_traffic(MALICIOUS_SITE, 4000, 3, true));
    let poisoned = run_federation(&poisoned_profiles, Robust, ROUND_COUNT, |_, _| {});

    let report_global_auc =
        |row_name, global: &GlobalModel| report_auc(row_name, |_| &global.models[TLS_INDEX].weights);
    let local_auc = report_auc("Local", |site| get_tls_weights(&profiles[site]));
    let pooled_auc = report_auc("Pooled", |_| get_tls_weights(&pooled_profile));
    let federated_auc = report_global_auc("Federated, robust", &robust);
    report_global_auc("Federated, weighted", &weighted);
    let attacked_auc = report_global_auc("One hostile site, robust", &attacked_robust);
    report_global_auc("One hostile site, weighted", &attacked_weighted);
    let poisoned_auc = report_global_auc("One site trained on attacks, robust", &poisoned);
    assert!(federated_auc.small_site > local_auc.small_site + 0.02);
    assert_within_tolerance(&federated_auc, &pooled_auc);
    assert_within_tolerance(&attacked_auc, &federated_auc);
    assert_within_tolerance(&poisoned_auc, &federated_auc);

    // A large site's own network has less than half the error of the global one, although both have an AUC of 1.
    let mut small_profile = profiles[SMALL_SITE].clone();
    let reports = [
        adopt_global_model(&mut profiles[0].clone(), &robust),
        adopt_global_model(&mut small_profile, &robust),
        adopt_global_model(&mut profiles[0].clone(), &attacked_weighted),
    ]
    .concat();
    assert!(reports.iter().map(|report| report.is_adopted).eq([false, true, false]), "{reports:#?}");
    assert_eq!(get_tls_weights(&small_profile), robust.models[TLS_INDEX].weights);
    assert!(roll_back_adoption(&mut small_profile));
    assert!(!roll_back_adoption(&mut small_profile));
    assert_eq!(small_profile.to_bytes(), profiles[SMALL_SITE].to_bytes());
}

/// Returns the result of `round_count` rounds between `profiles`.
fn train_global_model(profiles: &[Profile], round_count: u32) -> GlobalModel {
    run_federation(profiles, AggregationMethod::Robust, round_count, |_, _| {})
}

/// Returns whether `profile` adopts each network of `global`, and prints a Markdown table row for each.
fn list_decisions(row_name: &str, profile: &Profile, global: &GlobalModel) -> Vec<bool> {
    let report_decision = |ValidationReport { kind, local, global, is_adopted, .. }| {
        let error_ratio = global.mean_error / local.mean_error;
        let limit_ratio = global.detection_limit / local.detection_limit;
        println!("| {kind} | {row_name} | {error_ratio:.2} | {limit_ratio:.2} | {is_adopted} |");
        is_adopted
    };
    adopt_global_model(&mut profile.clone(), global).into_iter().map(report_decision).collect()
}

/// Asserts, for each of `network_count` networks that are trained on the rows of `large`, that `large` rejects a copy
/// with noisy weights, and that `small` adopts the network as a better one, and then again as an equal one.
#[track_caller]
fn assert_networks_are_ranked(large: &Profile, small: &Profile, network_count: usize) {
    let global = train_global_model(std::slice::from_ref(large), ROUND_COUNT);
    let mut noisy = global.clone();
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    for weight in noisy.models.iter_mut().flat_map(|model| &mut model.weights) {
        *weight += rng.random_range(-0.1..0.1_f32);
    }
    let mut adopter = small.clone();
    adopt_global_model(&mut adopter, &global);
    list_decisions("retrained on the site's own rows", large, &global);
    let decisions = [
        list_decisions("with noise in its weights", large, &noisy),
        list_decisions("from a large site, at a small one", small, &global),
        list_decisions("the same weights", &adopter, &global),
    ];
    assert_eq!(decisions, [false, true, true].map(|is_adopted| vec![is_adopted; network_count]));
}

#[test]
fn a_worse_tls_autoencoder_is_rejected_and_an_equal_or_better_one_is_adopted() {
    let [large, small] =
        [(400, 1), (16, 2)].map(|(count, seed)| train_profile(generate_site_traffic(0, count, seed, false)));
    assert_networks_are_ranked(&large, &small, 1);
    let from_small = train_global_model(&[small], ROUND_COUNT);
    assert_eq!(list_decisions("from a small site, at a large one", &large, &from_small), [false]);
}

#[test]
fn a_worse_traffic_network_is_rejected_and_an_equal_or_better_one_is_adopted() {
    let learn_profile = |minutes| {
        let substation = Substation::learn(23, SiteLayout::new(3, 2), SimulationConfig::from_minutes(minutes), false);
        Profile::from_bytes(&std::fs::read(&substation.profile).unwrap()).unwrap()
    };
    assert_networks_are_ranked(&learn_profile(480), &learn_profile(40), 2);
}

#[test]
fn iec104_traffic_network_is_adopted_only_if_the_federation_has_trained_it() {
    let layout = SiteLayout::new(0, 0).with_iec104_stations(3);
    let substation = Substation::learn(23, layout, SimulationConfig::from_minutes(360), false);
    let profile = Profile::from_bytes(&std::fs::read(&substation.profile).unwrap()).unwrap();
    let mut global = train_global_model(std::slice::from_ref(&profile), ROUND_COUNT);
    assert_eq!(list_decisions("retrained on the site's own rows", &profile, &global), [true]);
    global.models.iter_mut().for_each(|model| model.weights.fill(0.0));
    assert_eq!(list_decisions("without weights", &profile, &global), [false]);
}

#[test]
fn an_extension_adds_a_tls_client_and_keeps_the_autoencoder() {
    let rng = &mut Pcg64Mcg::seed_from_u64(1);
    let mut generate = |client_id: u64| Vec::from_iter((0..40).map(|_| generate_connection(client_id, client_id, rng)));
    let count_findings = |profile: &Profile, connections: Vec<TlsConnection>| {
        let mut detector =
            detector::detectors::host_tls::HostTlsDetector::new(profile.models.host_tls.as_ref().unwrap());
        let output = &mut DetectorOutput::default();
        connections.into_iter().for_each(|connection| detector.on_event(&Event::Tls(Box::new(connection)), output));
        output.findings.len()
    };
    let base = train_profile(generate(1));
    assert_eq!(count_findings(&base, generate(2)), 40);
    let extended = base.merge(&train_profile(generate(2)), detector::profile::MergeScope::Site).profile;
    assert_eq!(get_tls_weights(&extended), get_tls_weights(&base));
    assert_eq!([1, 2, 3].map(|client_id| count_findings(&extended, generate(client_id))), [0, 0, 40]);
}
