//! The console's authentication, authorization and escaping of untrusted text.

use std::collections::BTreeSet;
use std::sync::Arc;

use appliance::store::{Store, StoredAlert};
use detector::alert::{Alert, Entity};
use detector::asset::device::PointKey;
use detector::records::{DeviceRecord, Reading, Records, Signal, WriteOutcome, WriteRecord};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::console::{ConsoleClient, ConsoleProcess, PopulatedStore, add_account, find_attribute_values};
use crate::support::{Arguments, run_for_error, run_for_stdout};

/// Follows every link from the home page, with one example of each query parameter. Calls `visit` with each URL and
/// its body, and returns the URLs.
fn crawl(client: &ConsoleClient, mut visit: impl FnMut(&str, &str)) -> Vec<String> {
    let mut visited_urls = Vec::new();
    let mut visited_keys = BTreeSet::new();
    let mut pending_urls = vec!["/".to_owned()];
    while let Some(url) = pending_urls.pop() {
        let (path, query) = url.split_once('?').unwrap_or((&url, ""));
        let parameter = query.rsplit('&').next().unwrap();
        let key = if parameter.starts_with("name=") { parameter } else { parameter.split('=').next().unwrap() };
        let is_asset = [".css", ".svg"].iter().any(|extension| path.ends_with(extension));
        if !visited_keys.insert((path.to_owned(), key.to_owned())) || is_asset {
            continue;
        }
        let response = client.get(&url);
        assert_eq!(response.status, 200, "{url}: {}", response.text());
        visit(&url, &response.text());
        let resolve_link = |link: String| if link.starts_with('?') { format!("{path}{link}") } else { link };
        pending_urls.extend(find_attribute_values(&response.text(), " href=\"").into_iter().map(resolve_link));
        visited_urls.push(url);
    }
    visited_urls
}

/// Returns the methods and paths in the manual's table of routes, with the id `alert` substituted.
fn list_documented_routes(alert: &str) -> Vec<(&'static str, String)> {
    let rows = include_str!("../../docs/api.md").lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let routes =
        rows.filter_map(|route| route.split_once(" /api/")).map(|(method, path)| (method, format!("/api/{path}")));
    routes.map(|(method, path)| (method, path.replace("{id}", alert))).collect()
}

/// Returns a request body for each triage action. The last, a maintenance window, needs no `alert` or `rule`.
fn build_all_actions(alert: &str, rule: &Value) -> Vec<Value> {
    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    vec![
        json!({ "action": "acknowledge", "alerts": [alert] }),
        json!({ "action": "close", "alerts": [alert], "verdict": "fault", "why": "a test" }),
        json!({ "action": "reopen", "alerts": [alert], "why": "a test" }),
        json!({ "action": "accept", "alert": alert, "why": "a test" }),
        json!({ "action": "mute", "alert": alert, "until": until, "why": "a test" }),
        json!({ "action": "undo", "rule": rule, "why": "a test" }),
        json!({ "action": "maintenance", "until": until, "why": "a test" }),
    ]
}

fn create_empty_store() -> TempDir {
    let directory = TempDir::new().unwrap();
    Store::create(directory.path()).unwrap();
    directory
}

#[test]
fn every_route_rejects_an_unauthenticated_client() {
    let site = PopulatedStore::new();
    let password = add_account(&site.store, "operator");
    let console = site.start_console();
    let anonymous = console.create_client();
    let operator = console.create_client().login("operator", &password);
    let mut routes = list_documented_routes(&site.alert.id);
    routes.retain(|(_, path)| path != "/api/v1/login");
    for (_, path) in routes.iter().filter(|(method, _)| *method == "GET") {
        let expected_status = match path.as_str() {
            // Only a live sensor creates candidates and versions, so `live_candidates` reads those.
            path if path.starts_with("/api/v1/profile/") => 404,
            // Only a hub has these.
            "/api/v1/keys" | "/api/v1/commands" => 400,
            _ => 200,
        };
        assert_eq!(operator.get(path).status, expected_status, "{path}");
    }
    routes.extend(crawl(&operator, |_, _| {}).into_iter().map(|path| ("GET", path)));
    for page in ["/alerts/", "/incidents/", "/device?", "/controls", "/triage", "/api/v1/decisions"] {
        assert!(routes.iter().any(|(_, path)| path.starts_with(page)), "{page}");
    }
    routes.extend([("GET", "/no-such-page".into()), ("GET", "/login/".into()), ("DELETE", "/api/v1/rules".into())]);

    let logged_out = anonymous.login("operator", &password);
    assert_eq!(logged_out.send_request("POST", "/api/v1/logout", Some(json!({}))).status, 200);
    for client in [&anonymous, &anonymous.with_header("authorization", "Bearer 00"), &logged_out] {
        for (method, path) in &routes {
            let response = client.send_request(method, path, (*method == "POST").then(|| json!({})));
            if path.starts_with("/api/") {
                assert_eq!((response.status, response.json()), (401, json!({ "error": "log in first" })), "{path}");
            } else {
                let is_login_redirect =
                    response.status == 303 && response.header("location").starts_with("/login?next=");
                assert!(is_login_redirect && response.bytes.is_empty(), "{path}");
            }
        }
    }
}

#[test]
fn a_viewer_can_change_nothing_that_an_operator_can() {
    let site = PopulatedStore::new();
    let console = site.start_console();
    let [viewer, operator] =
        ["viewer", "operator"].map(|role| console.create_client().login(role, &add_account(&site.store, role)));
    let maintenance = build_all_actions("", &Value::Null).pop().unwrap();
    let actions = build_all_actions(&site.alert.id, &operator.post_triage(maintenance).json()["id"]);
    let read_state = || ["decisions", "rules", "alerts"].map(|list| viewer.get(&format!("/api/v1/{list}")).json());
    let state_before = read_state();
    for action in &actions {
        assert_eq!(viewer.post_triage(action.clone()).status, 403, "{action}");
    }
    assert_eq!(read_state(), state_before);
    crawl(&viewer, |path, page| assert!(!page.contains("/api/v1/decisions"), "{path} offers a viewer a form"));
    for action in actions {
        let decision = operator.post_triage(action.clone()).json();
        assert_eq!((&decision["action"], &decision["who"]), (&action["action"], &json!("operator")), "{decision}");
    }
}

#[test]
fn cross_site_requests_and_unknown_host_names_are_rejected() {
    let store = create_empty_store();
    let password = add_account(store.path(), "operator");
    let console = ConsoleProcess::start(store.path(), &[&"--name", &"Sensor.example"]);
    let login = console.create_client().try_login("operator", &password);
    assert!(login.header("set-cookie").contains("HttpOnly; SameSite"));
    let browser = console.create_client().with_cookie_from(&login);
    let action = build_all_actions("", &Value::Null).pop().unwrap();
    let page = browser.get("/");
    assert!(page.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    let with_csrf_token =
        browser.with_header("x-page-token", &find_attribute_values(&page.text(), "name=\"page-token\" content=\"")[0]);
    for (client, status) in [
        (browser.clone(), 403),
        (browser.with_header("x-page-token", ""), 403),
        (with_csrf_token.with_header("origin", "http://other.example"), 403),
        (with_csrf_token.with_header("origin", "http://127.0.0.1:1"), 403),
        (with_csrf_token.with_header("origin", "null"), 403),
        (with_csrf_token.with_header("host", "other.example"), 421),
        (with_csrf_token.with_header("host", "localhost.other.example"), 421),
        (with_csrf_token.with_header("origin", &console.url), 200),
        (with_csrf_token.with_header("host", "sensor.EXAMPLE:8470"), 200),
    ] {
        assert_eq!(client.post_triage(action.clone()).status, status, "{:?}", client.headers);
    }
    assert_eq!(browser.get("/api/v1/decisions").json().as_array().unwrap().len(), 2);
    assert_eq!(console.create_client().with_header("host", "other.example").get("/login").status, 421);
    assert_eq!(
        console.create_client().with_header("origin", "http://other.example").try_login("operator", &password).status,
        403
    );
}

#[test]
fn failed_logins_are_rate_limited_and_a_changed_account_is_logged_out() {
    let store = create_empty_store();
    let path = store.path();
    let console = ConsoleProcess::start(store.path(), &[]);
    let password = add_account(path, "viewer");
    let session = console.create_client().login("Viewer", &password);
    assert_eq!(session.get("/api/v1/rules").status, 200);
    run_for_stdout(&[&"user", &"--store", &path, &"role", &"viewer", &"operator"]);
    assert_eq!(session.get("/api/v1/rules").status, 401);
    assert_eq!(run_for_stdout(&[&"user", &"--store", &path, &"list"]), "operator  viewer\n");

    let statuses = ["1", "2", "3", "4", "5", &password]
        .map(|candidate| console.create_client().try_login("viewer", candidate).status);
    assert_eq!(statuses, [401, 401, 401, 401, 401, 429]);
    let error = run_for_error(&[&"user", &"--store", &path, &"password", &"viewer", &"--password-stdin"]);
    assert!(error.ends_with("the password must have 12 to 256 characters"), "{error}");
}

#[test]
fn the_setup_link_works_once_and_only_until_an_account_exists() {
    let store = create_empty_store();
    let mut console = ConsoleProcess::start(store.path(), &[]);
    let link = console.read_logged_value("with this link").replace(&console.url, "");
    assert_eq!(console.create_client().get("/login?key=0").header("set-cookie"), "");
    let browser = console.create_client().with_cookie_from(&console.create_client().get(&link));
    assert!(crawl(&browser, |_, _| {}).len() >= 6);
    assert_eq!(console.create_client().get(&link).header("set-cookie"), "");
    add_account(store.path(), "viewer");
    assert_eq!(browser.get("/").status, 303);
}

#[test]
fn markup_and_control_characters_in_names_are_escaped() {
    const NAME: &str = "=cmd()<script>alert(1)</script>\"><img src=x>\u{1b}[2J\u{202e}";
    let site = PopulatedStore::new();
    let name = || NAME.to_owned();
    let store = Store::open(&site.store).unwrap();
    let record = store.list_devices().unwrap().remove(0);
    let time = site.alert.first_seen;
    let point = PointKey { device: record.device, table: parsers::PointType::InputRegister, address: 0 };
    let signal = Arc::new(Signal { name: name(), units: name(), point: Some(point) });
    let source = record.masters[0];
    let records = Records {
        inventory: vec![DeviceRecord { identity: vec![(name(), name())], violations: vec![name()], ..record }],
        readings: vec![Reading { time, signal, value: 1.0, is_good_quality: true, is_held: false }],
        writes: vec![WriteRecord {
            time,
            frame: 1,
            source,
            point: point.into(),
            name: name(),
            action: "write".into(),
            old: Some(name()),
            new: name(),
            outcome: WriteOutcome::Rejected,
            effect: Some(name()),
        }],
        ..Records::default()
    };
    store.put_history(&records).unwrap();
    let mut alert = Alert { summary: name(), target: name(), class: Some(name()), ..site.alert.clone() };
    alert.targets.insert(0, Entity::Named(NAME.into()));
    alert.evidence[0].text = name();
    alert.evidence[0].messages = vec![name()];
    store.put_alert(&StoredAlert { alert, is_replay: true }, false).unwrap();
    store.flush().unwrap();
    drop(store);

    let password = add_account(&site.store, "operator");
    let console = site.start_console();
    let operator = console.create_client().login("operator", &password);
    let until = build_all_actions("", &Value::Null)[4]["until"].clone();
    let mute = json!({ "action": "mute", "alert": site.alert.id, "until": until, "why": NAME });
    assert_eq!(operator.post_triage(mute).status, 200);
    let mut sections_with_name = BTreeSet::new();
    crawl(&operator, |path, page| {
        if path.contains(".csv") {
            assert!(page.contains("\"'=cmd()") && !page.contains("\"=cmd()") && !page.contains(",=cmd()"), "{page}");
        } else if !path.starts_with("/api/") {
            assert!(
                ["<script>", "<img", "\u{1b}", "\u{202e}"].iter().all(|raw_text| !page.contains(raw_text)),
                "{path}"
            );
        }
        sections_with_name.extend(page.contains("=cmd()").then(|| path.split(['/', '?']).nth(1).unwrap().to_owned()));
    });
    assert_eq!(
        Vec::from_iter(sections_with_name),
        ["", "alerts", "api", "controls", "device", "devices", "hosts", "incidents", "point", "triage"]
    );
    let log = run_for_stdout(&[&"triage", &"--store", &site.store, &"log"]);
    assert!(log.contains("\\u{1b}[2J") && !log.contains('\u{1b}'), "{log}");
}

#[test]
fn errors_for_an_invalid_url_or_certificate_name_the_cause() {
    let store = create_empty_store();
    let path = store.path();
    let missing = store.path().join("missing.pem");
    let arguments: Arguments = &[&"console", &"--store", &path, &"--listen", &"127.0.0.1:0"];
    let error = run_for_error(&[arguments, &[&"--certificate-file", &missing, &"--key-file", &missing]].concat());
    assert!(error.contains("cannot read") && error.contains("missing.pem"), "{error}");

    let password = add_account(path, "viewer");
    let console = ConsoleProcess::start(path, &[]);
    let viewer = console.create_client().login("viewer", &password);
    for (url, status, cause) in [
        ("/alerts/0", 404, "there is no alert 0"),
        ("/incidents/0", 404, "there is no incident 0"),
        ("/alerts?page=-1", 400, "invalid value `-1` for `page`"),
        ("/?range=1y", 400, "invalid value `1y` for `range`"),
        ("/api/v1/alerts?from=yesterday", 400, "invalid value `yesterday` for `from`"),
        ("/api/v1/alerts/..%2Fformat/capture", 404, "there is no capture"),
    ] {
        let response = viewer.get(url);
        assert!(response.status == status && response.text().contains(cause), "{url}: {}", response.text());
    }
}
