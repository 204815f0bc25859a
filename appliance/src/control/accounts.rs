//! The console's user accounts and roles. A new store has no account.

use anyhow::{Result, anyhow, bail, ensure};
use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::store::{AuditEvent, Document, Store};

const MIN_PASSWORD_CHARS: usize = 12;
const MAX_PASSWORD_CHARS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AccountRole {
    /// Sees everything and changes nothing
    Viewer,
    /// Also decides on alerts
    Operator,
}

/// An account, stored under its name in lower case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub role: AccountRole,
    /// An Argon2id hash in PHC format, which includes its salt and cost parameters.
    #[serde(rename = "hash")]
    pub password_hash: String,
}

impl Document for Account {
    const TABLE: &'static str = "accounts";
}

/// The number of changes to one account, under its name, or to all accounts, under [`ALL_ACCOUNTS`].
#[derive(Serialize, Deserialize)]
struct ChangeCount(u64);

impl Document for ChangeCount {
    const TABLE: &'static str = "account-changes";
}

/// No account has an empty name.
const ALL_ACCOUNTS: &str = "";

/// Returns the number of changes to the account `name`, or for `None` to all accounts. It reveals a change that has
/// been reverted.
pub fn count_account_changes(store: &Store, name: Option<&str>) -> Result<u64> {
    Ok(store.get_document(name.unwrap_or(ALL_ACCOUNTS))?.map_or(0, |ChangeCount(count)| count))
}

/// Returns the value for [`Account::password_hash`]. Fails if the length of `password` is out of range.
pub fn hash_password(password: &str) -> Result<String> {
    ensure!(
        (MIN_PASSWORD_CHARS..=MAX_PASSWORD_CHARS).contains(&password.chars().count()),
        "the password must have {MIN_PASSWORD_CHARS} to {MAX_PASSWORD_CHARS} characters"
    );
    let hashed = Argon2::default().hash_password(password.as_bytes());
    Ok(hashed.map_err(|error| anyhow!("cannot hash the password: {error}"))?.to_string())
}

/// Returns the account `name`, or `None` if it does not exist or `password` is wrong.
pub fn verify_password(store: &Store, name: &str, password: &str) -> Result<Option<Account>> {
    let Some(account) = store.get_document::<Account>(name)? else {
        // Compute a hash anyway, so that the response time does not reveal which names exist.
        return hash_password("there is no such account").map(|_| None);
    };
    let is_valid = Argon2::default().verify_password(password.as_bytes(), account.password_hash.as_str()).is_ok();
    Ok(is_valid.then_some(account))
}

pub fn has_accounts(store: &Store) -> Result<bool> {
    Ok(!store.list_document_range::<Account>(0, 1)?.is_empty())
}

/// A change to one account. The client hashes passwords, so that none is sent over the control socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccountChange {
    Add(Account),
    /// The new password hash.
    Password(String),
    Role(AccountRole),
    Remove,
}

/// Durably applies `change` to the account `name`, and records it under the name `user`. Any change also invalidates
/// the account's sessions.
pub fn apply_account_change(store: &Store, user: &str, name: &str, change: AccountChange) -> Result<()> {
    let (description, new_account) = match (store.get_document::<Account>(name)?, change) {
        (None, AccountChange::Add(account)) => (format!("Added the account {name} as {}", account.role), Some(account)),
        (None, _) => bail!("there is no account named {name}"),
        (Some(_), AccountChange::Add(_)) => bail!("an account named {name} already exists"),
        (Some(account), AccountChange::Password(password_hash)) => {
            (format!("Reset the password of {name}"), Some(Account { password_hash, ..account }))
        }
        (Some(account), AccountChange::Role(role)) => {
            (format!("Changed the role of {name} from {} to {role}", account.role), Some(Account { role, ..account }))
        }
        (Some(_), AccountChange::Remove) => (format!("Removed the account {name}"), None),
    };
    store.record_audit_event(&AuditEvent::Account { user: user.into(), account: name.into(), description });
    match new_account {
        Some(account) => store.put_document(name, &account)?,
        None => store.remove_document::<Account>(name)?,
    }
    for key in [name, ALL_ACCOUNTS] {
        store.put_document(key, &ChangeCount(count_account_changes(store, Some(key))? + 1))?;
    }
    store.sync()
}
