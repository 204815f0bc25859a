//! Logins, holds and the report, through the console.

use serde_json::json;

use super::{create_store, format_id, list_strings, run_audit};
use crate::support::console::{ConsoleProcess, add_account};

#[test]
fn logins_and_changes_are_recorded_and_failed_logins_are_bounded() {
    let directory = create_store(1);
    let store = directory.get_path("store");
    let mut console = ConsoleProcess::start(&store, &[]);
    let link = console.read_logged_value("Or log in with this link");
    let anonymous = console.create_client();
    assert_eq!(anonymous.get(link.strip_prefix(&console.url).unwrap()).status, 303);
    let [operator, viewer] = ["operator", "viewer"].map(|role| anonymous.login(role, &add_account(&store, role)));
    assert_eq!(anonymous.try_login("viewer", "a wrong password").status, 401);
    assert_eq!(anonymous.try_login("a password as the name", "").status, 401);
    assert_eq!(operator.post_triage(json!({ "action": "acknowledge", "alerts": [format_id(1)] })).status, 200);

    let hold = json!({ "action": "hold", "incident": format_id(1), "why": "<i>case 7" });
    let statuses = [&anonymous, &viewer, &operator, &operator]
        .map(|client| client.send_request("POST", "/api/v1/holds", Some(hold.clone())).status);
    assert_eq!(statuses, [401, 403, 200, 409]);
    assert_eq!(list_strings(&viewer.get("/api/v1/holds").json(), "who"), ["operator"]);
    assert!(viewer.get("/audit").text().contains("&lt;i&gt;case 7"));
    assert_eq!([&anonymous, &viewer].map(|client| client.get("/api/v1/audit/report").status), [401, 403]);
    assert_eq!(operator.get("/api/v1/audit/report?format=pdf").status, 400);
    assert!(operator.get("/api/v1/audit/report?from=&to=&format=html").text().contains("Intact: 10 records"));
    assert_eq!(viewer.send_request("POST", "/api/v1/logout", None).status, 200);
    for change in ["role viewer operator", "password viewer", "remove viewer"] {
        directory.run_for_stdout(&format!("user --store store {change}"));
    }

    let report = operator.get("/api/v1/audit/report").json();
    assert_eq!(
        list_strings(&report["logins"], "type"),
        ["login", "login", "login", "failed-login", "failed-login", "logout"]
    );
    assert_eq!(list_strings(&report["logins"], "who")[1..], ["operator", "viewer", "viewer", "", "viewer"]);
    assert_eq!(list_strings(&report["logins"], "address"), ["127.0.0.1"; 6]);
    let expected_changes = [
        "Changed the role of viewer from viewer to operator",
        "Reset the password of viewer",
        "Removed the account viewer",
    ];
    assert_eq!(list_strings(&report["account_changes"], "what")[2..], expected_changes);
    assert_eq!(list_strings(&report["decisions"], "who"), ["operator"]);
    assert_eq!(list_strings(&report["retention"], "why"), ["<i>case 7"]);
    let journal = directory.read_text(super::FIRST_FILE);
    assert!(!journal.contains("password as") && !journal.contains("wrong password") && !journal.contains("argon2"));

    // With the two above, there are 60 within the limit and 128 beyond it.
    (0..186).for_each(|_| assert_ne!(anonymous.try_login("operator", "").status, 200));
    drop(console);
    assert_eq!(run_audit(&store, &[&"log", &"--type", &"failed-login"]).len(), 60);
    let omissions = run_audit(&store, &[&"log", &"--type", &"omitted"]);
    assert_eq!(
        Vec::from_iter(omissions.iter().map(|record| record["count"].as_u64().unwrap())),
        [1, 1, 2, 4, 8, 16, 32, 64]
    );
    directory.assert_output("audit --store store verify", 0, "Intact");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Chromium"]
fn an_operator_holds_an_incident_and_releases_it() {
    let directory = create_store(1);
    let store = directory.get_path("store");
    let password = add_account(&store, "operator");
    let console = ConsoleProcess::start(&store, &[]);
    let browser = crate::support::browser::Browser::start();
    browser.open(&format!("{}/incidents/{}", console.url, format_id(1)));
    browser.login("operator", &password);
    browser.click("[data-action=hold] summary");
    browser.submit_text("[data-action=hold] [name=why]", "case 7");
    browser.wait_for_text("Held by");
    browser.click("nav a[href='/audit']");
    browser.wait_for_text("Download the report");
    browser.click("[data-action=release] summary");
    browser.submit_text("[data-action=release] [name=why]", "case closed");
    browser.wait_for_text("No incident is held");
    assert_eq!(
        list_strings(&json!(run_audit(&store, &[&"log", &"--type", &"hold"])), "why"),
        ["case 7", "case closed"]
    );
}
