//! Login sessions and login rate limits. Both are held in memory, so a restart ends all sessions.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::control::accounts::{self, Account, AccountRole};
use crate::net::http_server::get_client_key;
use crate::runtime::{Health, ResourceLimit, generate_secret};
use crate::store::Store;

/// When the table is full, the session that expires first is evicted.
const MAX_SESSIONS: usize = 1000;

/// The most names and addresses whose failed logins are counted. The oldest counter is evicted, but never that of an
/// account. Unknown names are counted too, so that rate limiting does not reveal which names exist.
const MAX_LOGIN_COUNTERS: usize = 10_000;

const MAX_ATTEMPTS_PER_NAME: usize = 5;
const MAX_ATTEMPTS_PER_ADDRESS: usize = 20;

/// The period over which failed logins are counted.
pub const ATTEMPT_PERIOD: Duration = Duration::from_mins(5);

pub const LOGIN_LINK_LIFETIME: Duration = Duration::from_mins(30);

/// An operator's session lasts one shift. A viewer's lasts longer, for a wall display.
pub fn get_session_lifetime(role: AccountRole) -> Duration {
    match role {
        AccountRole::Operator => Duration::from_hours(12),
        AccountRole::Viewer => Duration::from_hours(30 * 24),
    }
}

/// Returns the role of `account`. A login by one-time link has no account, and is an operator.
pub fn get_role(account: Option<&Account>) -> AccountRole {
    account.map_or(AccountRole::Operator, |account| account.role)
}

/// Secrets are stored and compared as hashes, so that the timing of a comparison reveals nothing about them.
pub fn hash_secret(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

#[derive(Clone)]
pub struct Session {
    pub user_name: String,
    /// The account as it was at login, or `None` for a login by one-time link.
    pub account: Option<Account>,
    /// Each page contains it and sends it with every mutating request, which a page of another origin cannot do.
    pub csrf_token: String,
    /// The result of [`Session::count_account_changes`] at login.
    account_change_count: u64,
    token_hash: String,
    expiry_time: Instant,
}

impl Session {
    pub fn get_role(&self) -> AccountRole {
        get_role(self.account.as_ref())
    }

    fn count_account_changes(&self, store: &Store) -> Result<u64> {
        accounts::count_account_changes(store, self.account.as_ref().map(|_| self.user_name.as_str()))
    }

    /// Returns false if the account has changed since the login, even if the change was reverted. Any change to any
    /// account ends a session from a one-time link.
    pub fn is_account_unchanged(&self, store: &Store) -> Result<bool> {
        let is_same_account = match &self.account {
            Some(account) => store.get_document(&self.user_name)?.as_ref() == Some(account),
            None => !accounts::has_accounts(store)?,
        };
        Ok(is_same_account && self.count_account_changes(store)? == self.account_change_count)
    }
}

/// The failed logins of one name or one client address.
struct LoginCounter {
    /// For each failure, the other key under which it is counted: a name's counter lists addresses, and an address's
    /// counter lists names.
    counterpart_keys: Vec<String>,
    start_time: Instant,
    is_account: bool,
}

struct LoginLink {
    key_hash: String,
    expiry_time: Instant,
}

pub struct SessionTable {
    store: Store,
    health: Health,
    /// By the hash of the session token.
    sessions: BTreeMap<String, Session>,
    /// By the hash of a user name, or by [`format_address_key`].
    login_counters: BTreeMap<String, LoginCounter>,
    login_link: Option<LoginLink>,
}

/// Returns the counter key of a client. All addresses of one IPv6 network have the same key.
fn format_address_key(address: IpAddr) -> String {
    get_client_key(address).to_string()
}

impl SessionTable {
    pub fn new(store: Store, health: Health) -> SessionTable {
        SessionTable { store, health, sessions: BTreeMap::new(), login_counters: BTreeMap::new(), login_link: None }
    }

    /// Creates a session that starts at `now`, and returns its token.
    pub fn create_session(&mut self, user_name: &str, account: Option<Account>, now: Instant) -> Result<String> {
        self.sessions.retain(|_, session| now < session.expiry_time);
        if self.sessions.len() >= MAX_SESSIONS {
            self.health.record_overflow(ResourceLimit::Sessions, 1);
            let first_to_expire = self.sessions.values().min_by_key(|session| session.expiry_time);
            self.sessions.remove(&first_to_expire.map_or_default(|session| session.token_hash.clone()));
        }
        let token = generate_secret()?;
        let mut session = Session {
            user_name: user_name.into(),
            csrf_token: generate_secret()?,
            token_hash: hash_secret(&token),
            expiry_time: now + get_session_lifetime(get_role(account.as_ref())),
            account,
            account_change_count: 0,
        };
        session.account_change_count = session.count_account_changes(&self.store)?;
        self.sessions.insert(session.token_hash.clone(), session);
        Ok(token)
    }

    /// Returns the session of `token`, unless it has expired at `now`.
    pub fn find_session(&self, token: &str, now: Instant) -> Option<Session> {
        self.sessions.get(&hash_secret(token)).filter(|session| now < session.expiry_time).cloned()
    }

    pub fn remove_session(&mut self, session: &Session) {
        self.sessions.remove(&session.token_hash);
    }

    /// Returns false if `name` or `address` has reached its limit of failed logins. Otherwise counts the attempt as
    /// failed until [`SessionTable::record_success`] is called, so that concurrent attempts cannot exceed the limit.
    pub fn begin_attempt(&mut self, name: &str, address: IpAddr, now: Instant) -> bool {
        self.login_counters.retain(|_, counter| now.duration_since(counter.start_time) < ATTEMPT_PERIOD);
        let name_key = hash_secret(name);
        let address_key = format_address_key(address);
        let get_count = |key: &str| self.login_counters.get(key).map_or(0, |counter| counter.counterpart_keys.len());
        if get_count(&name_key) >= MAX_ATTEMPTS_PER_NAME || get_count(&address_key) >= MAX_ATTEMPTS_PER_ADDRESS {
            return false;
        }
        let is_account = matches!(self.store.get_document::<Account>(name), Ok(Some(_)));
        for (key, counterpart_key, is_account) in
            [(&name_key, &address_key, is_account), (&address_key, &name_key, false)]
        {
            let empty_counter = LoginCounter { counterpart_keys: Vec::new(), start_time: now, is_account };
            self.login_counters
                .entry(key.clone())
                .or_insert(empty_counter)
                .counterpart_keys
                .push(counterpart_key.clone());
        }
        for _ in MAX_LOGIN_COUNTERS..self.login_counters.len() {
            let oldest = self.login_counters.iter().min_by_key(|(_, counter)| (counter.is_account, counter.start_time));
            self.login_counters.remove(&oldest.map_or_default(|(key, _)| key.clone()));
            self.health.record_overflow(ResourceLimit::LoginCounters, 1);
        }
        true
    }

    /// Clears the failed logins of `name` from `address`. Those of other names, and those from other addresses, may be
    /// an attacker's and stay counted.
    pub fn record_success(&mut self, name: &str, address: IpAddr) {
        let name_key = hash_secret(name);
        let address_key = format_address_key(address);
        for (key, counterpart_key) in [(&name_key, &address_key), (&address_key, &name_key)] {
            if let Some(counter) = self.login_counters.get_mut(key) {
                counter.counterpart_keys.retain(|listed_key| listed_key != counterpart_key);
            }
        }
        self.login_counters.retain(|_, counter| !counter.counterpart_keys.is_empty());
    }

    /// Returns a new key that permits one login within [`LOGIN_LINK_LIFETIME`]. It replaces any earlier key.
    pub fn create_login_link_key(&mut self, now: Instant) -> Result<String> {
        let key = generate_secret()?;
        self.login_link = Some(LoginLink { key_hash: hash_secret(&key), expiry_time: now + LOGIN_LINK_LIFETIME });
        Ok(key)
    }

    /// Returns true, and invalidates `key`, if it is the current key and has not expired.
    pub fn redeem_login_link_key(&mut self, key: &str, now: Instant) -> bool {
        self.login_link.take_if(|link| link.key_hash == hash_secret(key) && now < link.expiry_time).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT_IP: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    /// Returns a table whose store has one account, named `a`, and the current time.
    fn create_table() -> (tempfile::TempDir, SessionTable, Instant) {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::create(directory.path()).unwrap();
        store.put_document("a", &Account { role: AccountRole::Viewer, password_hash: String::new() }).unwrap();
        (directory, SessionTable::new(store, Health::default()), Instant::now())
    }

    #[test]
    fn sessions_expire_and_are_limited_in_number() {
        let (_directory, mut table, start) = create_table();
        let token = table.create_session("a", None, start).unwrap();
        assert!(table.find_session(&token, start + Duration::from_hours(11)).is_some());
        assert!(table.find_session(&token, start + Duration::from_hours(12)).is_none());
        (0..MAX_SESSIONS).for_each(|_| drop(table.create_session("b", None, start + ATTEMPT_PERIOD)));
        assert!(table.find_session(&token, start).is_none() && table.sessions.len() == MAX_SESSIONS);
    }

    #[test]
    fn attempts_are_limited_by_name_and_by_address_within_the_period() {
        let (_directory, mut table, start) = create_table();
        assert_eq!((0..9).filter(|host| table.begin_attempt("a", [10, 0, 0, *host].into(), start)).count(), 5);
        assert_eq!((0..99).filter(|name| table.begin_attempt(&name.to_string(), CLIENT_IP, start)).count(), 20);
        for _ in 0..99 {
            assert!(table.begin_attempt("a", CLIENT_IP, start + ATTEMPT_PERIOD));
            table.record_success("a", CLIENT_IP);
        }
    }

    #[test]
    fn a_login_keeps_the_failures_of_its_name_from_other_addresses() {
        let (_directory, mut table, start) = create_table();
        let other_ip = IpAddr::from([192, 0, 2, 1]);
        assert!((0..4).all(|_| table.begin_attempt("a", other_ip, start)));
        assert!(table.begin_attempt("a", CLIENT_IP, start));
        table.record_success("a", CLIENT_IP);
        assert_eq!((0..9).filter(|_| table.begin_attempt("a", other_ip, start)).count(), 1);
    }

    #[test]
    fn the_addresses_of_one_ipv6_network_count_as_one() {
        let (_directory, mut table, start) = create_table();
        let build_address = |host: u16| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, host]);
        assert_eq!(
            (0..99).filter(|host| table.begin_attempt(&host.to_string(), build_address(*host), start)).count(),
            20
        );
    }

    #[test]
    fn full_counter_table_admits_new_names_and_keeps_counters_of_accounts() {
        let (_directory, mut table, start) = create_table();
        assert!((0..5).all(|_| table.begin_attempt("a", CLIENT_IP, start)));
        let start_time = start + Duration::from_secs(1);
        let build_counter = |number: usize| {
            (number.to_string(), LoginCounter { counterpart_keys: vec![String::new()], start_time, is_account: false })
        };
        table.login_counters.extend((2..MAX_LOGIN_COUNTERS).map(build_counter));
        assert!(table.begin_attempt("b", [192, 0, 2, 1].into(), start_time));
        assert!(!table.begin_attempt("a", [192, 0, 2, 2].into(), start_time));
        assert_eq!(
            (table.login_counters.len(), table.health.get_status().overflow_counts[&ResourceLimit::LoginCounters]),
            (MAX_LOGIN_COUNTERS, 2)
        );
    }

    #[test]
    fn login_link_works_once_and_expires() {
        let (_directory, mut table, start) = create_table();
        let key = table.create_login_link_key(start).unwrap();
        assert!(
            !table.redeem_login_link_key("", start) && !table.redeem_login_link_key(&key, start + LOGIN_LINK_LIFETIME)
        );
        assert!(table.redeem_login_link_key(&key, start) && !table.redeem_login_link_key(&key, start));
    }
}
