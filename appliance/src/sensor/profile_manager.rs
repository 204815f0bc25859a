//! Provides the engine with its profile, from online training or from a file, and applies reloaded settings.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use detector::alert::{Finding, Severity};
use detector::profile::ProfileError;
use detector::{DetectionEngine, Profile, TrainingEngine};
use parsers::EventBatch;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::background_loader::BackgroundLoader;
use super::candidates::{ActiveProfile, CandidateRunner};
use super::capture_monitor::build_fault_finding;
use super::host_directory_writer::HostDirectoryWriter;
use super::loaded_config::{ConfigLoader, LoadedConfig, ProfileFingerprint};
use super::online_training::{OnlineTrainer, TrainedProfile};
use crate::config::Settings;
use crate::input::policy::LoadedPolicy;
use crate::input::profile::read_profile;
use crate::runtime::fs::quarantine_file;
use crate::runtime::{CommandSettings, Component, ControlCommand, Health, SensorMode, read_wall_clock, spawn_thread};
use crate::sinks::Outputs;
use crate::store::{Document, Store};

/// Stored once a sensor has used a profile with this store, so that a later loss of the profile is detected.
#[derive(Serialize, Deserialize)]
struct ProfileUsedMarker;

impl Document for ProfileUsedMarker {
    const TABLE: &'static str = "had-profile";
}

/// Logs `cause`, and raises a paging alert that the sensor runs without the profile that it had.
fn report_lost_profile(engine: &mut DetectionEngine, cause: &str) {
    warn!("{cause}");
    engine.report_finding(Finding {
        severity: Severity::Medium,
        ..build_fault_finding(read_wall_clock(), "profile", cause)
    });
}

/// Renames the profile at `path` if `error` is about its content, and returns the cause for the alert.
///
/// A file that could not be read may be intact, so it stays. Training never replaces an existing file.
fn quarantine_damaged_profile(path: &Path, error: &anyhow::Error) -> String {
    let result = match error.is::<ProfileError>().then(|| quarantine_file(path)) {
        Some(Ok(backup_path)) => format!("it is kept as {}, and learning starts again", backup_path.display()),
        Some(Err(rename_error)) => format!("it cannot be renamed ({rename_error}), so replace it and reload"),
        None => "make it readable and reload".into(),
    };
    format!("only the checks that need no profile run: {error:#}; {result}")
}

pub struct ProfileManager {
    /// The profile as it was trained or read, without the entries that operators have accepted since.
    pub profile: Arc<Profile>,
    config_loader: BackgroundLoader<LoadedConfig>,
    settings: Settings,
    health: Health,
    store: Option<Store>,
    fingerprint: ProfileFingerprint,
    online_trainer: Option<OnlineTrainer>,
    /// True if the alert about an unusable profile has been raised.
    has_profile_error: bool,
    /// Reads [`ProfileUsedMarker`] from the store.
    profile_marker_loader: Option<BackgroundLoader<bool>>,
    host_directory_writer: HostDirectoryWriter,
    /// Reads the profile without the settings, after an approval or a rollback has replaced its file.
    profile_loader: Option<BackgroundLoader<(Profile, ProfileFingerprint)>>,
    /// `None` until there is a store.
    candidate_runner: Option<CandidateRunner>,
}

impl ProfileManager {
    /// Returns the manager and an engine with the profile of `config`. Without a profile, it starts online training.
    pub fn start(
        config_loader: ConfigLoader,
        config: LoadedConfig,
        health: Health,
    ) -> Result<(ProfileManager, DetectionEngine)> {
        let LoadedConfig { settings, profile, has_profile, profile_error, fingerprint, policy, .. } = config;
        let mut engine = DetectionEngine::new(&profile, settings.store.directory.is_some());
        let points = profile.points.clone();
        let mut manager = ProfileManager {
            profile: Arc::new(profile),
            config_loader: BackgroundLoader::new("config-reload", config_loader),
            settings,
            health,
            store: None,
            fingerprint,
            online_trainer: None,
            has_profile_error: profile_error.is_some(),
            profile_marker_loader: None,
            host_directory_writer: HostDirectoryWriter::default(),
            profile_loader: None,
            candidate_runner: None,
        };
        manager.install_policy(&policy, &mut engine);
        manager.publish_command_settings();
        if has_profile {
            manager.start_detection();
            return Ok((manager, engine));
        }
        let path = manager.settings.get_profile_path();
        if path.is_none() {
            warn!("with neither --store nor --profile, the learned profile is lost when the sensor stops");
        }
        if let (Some(path), Some(error)) = (&path, &profile_error) {
            report_lost_profile(&mut engine, &quarantine_damaged_profile(path, error));
        }
        engine.set_learning_period(manager.settings.get_learning_period().0);
        let mut trainer = TrainingEngine::new(points, Vec::new());
        trainer.trainers.host_flow.take_if(|_| manager.settings.no_flow_embeddings);
        manager.online_trainer =
            Some(OnlineTrainer::start(path, manager.settings.get_learning_period(), trainer, manager.health.clone()));
        Ok((manager, engine))
    }

    /// Records in `store` that a profile is in use, or checks whether one was. It never blocks, and ignores errors,
    /// which the store reports itself.
    pub fn attach_store(&mut self, store: Store) {
        self.store = Some(store.clone());
        self.host_directory_writer.attach_store(store.clone());
        self.candidate_runner =
            Some(CandidateRunner::start(store.clone(), self.health.clone(), self.get_active_profile()));
        if self.online_trainer.is_none() {
            self.record_profile_use();
        } else if !self.has_profile_error {
            let read_marker = move || Ok(store.get_document::<ProfileUsedMarker>("")?.is_some());
            self.profile_marker_loader.insert(BackgroundLoader::new("marker-read", read_marker)).request_load();
        }
    }

    fn record_profile_use(&self) {
        if let Some(store) = self.store.clone() {
            spawn_thread("marker-write", move || store.put_document("", &ProfileUsedMarker));
        }
    }

    /// Does nothing unless the first profile or a candidate is being learned.
    pub fn queue_training_batch(&mut self, batch: &EventBatch) -> Result<()> {
        if let Some(runner) = &mut self.candidate_runner {
            runner.queue_batch(batch);
        }
        self.online_trainer.as_mut().map_or(Ok(()), |online_trainer| online_trainer.queue_batch(batch))
    }

    /// Starts the reloads that `commands` request.
    pub fn handle_commands(&mut self, commands: &[ControlCommand]) {
        for command in commands {
            match command {
                ControlCommand::Reload => self.config_loader.request_load(),
                ControlCommand::ReloadProfile => self.request_profile_load(),
                ControlCommand::ReloadCandidates => self.candidate_runner.iter().for_each(CandidateRunner::reload),
                _ => {}
            }
        }
    }

    /// Reads the profile's file again, and applies the settings in force to it. An edit of the settings that has not
    /// been reloaded neither takes effect nor prevents this.
    fn request_profile_load(&mut self) {
        let Some(path) = self.settings.get_profile_path() else { return };
        let ActiveProfile { profile: active_profile, learns_flows, has_point_list } = self.get_active_profile();
        let load_profile = move || {
            let mut profile = read_profile(&path)?;
            if has_point_list {
                profile.points = active_profile.points.clone();
            }
            profile.models.host_flow.take_if(|_| !learns_flows);
            let fingerprint = ProfileFingerprint::from_profile(&profile);
            Ok((profile, fingerprint))
        };
        self.profile_loader.insert(BackgroundLoader::new("profile-reload", load_profile)).request_load();
    }

    /// Installs the result of [`ProfileManager::request_profile_load`]. The load waits for a reload of the settings,
    /// which may have read the earlier file.
    fn poll_profile_loader(&mut self, engine: &mut DetectionEngine) {
        let loader = self.profile_loader.as_mut().filter(|_| !self.config_loader.is_loading());
        let Some(result) = loader.and_then(|loader| loader.poll_result(Duration::ZERO)) else { return };
        self.profile_loader = None;
        match result {
            Ok((profile, fingerprint)) => {
                self.install_profile(profile, fingerprint, engine);
                self.publish_profile();
                info!("Loaded the new version of the profile.");
            }
            Err(error) => {
                self.health.report_result(Component::Reload, Err(error.context("the profile was not loaded")))
            }
        }
        self.health.update_status(|status| status.profile_load_count += 1);
    }

    fn get_active_profile(&self) -> ActiveProfile {
        ActiveProfile {
            profile: self.profile.clone(),
            learns_flows: !self.settings.no_flow_embeddings,
            has_point_list: self.settings.points.is_some(),
        }
    }

    fn publish_command_settings(&self) {
        self.health.hub_link.set_command_settings(CommandSettings {
            keys: self.settings.hub.keys.iter().map(|key| key.0).collect(),
            approves_offers: self.settings.hub.auto_approve,
            policy_path: self.settings.policy.clone(),
            profile: self.profile.clone(),
        });
    }

    /// Passes the profile in force and its settings to the threads that handle candidates and commands.
    fn publish_profile(&self) {
        self.publish_command_settings();
        self.health.update_status(|status| status.profile_path = self.settings.get_profile_path());
        if let Some(runner) = &self.candidate_runner {
            runner.set_profile(self.get_active_profile());
        }
    }

    /// Applies the results of the background threads that have finished: the marker, online training and a reload.
    /// Never blocks.
    pub fn poll_updates(&mut self, engine: &mut DetectionEngine, outputs: &mut Outputs) {
        if let Some(Ok(true)) =
            self.profile_marker_loader.as_mut().and_then(|loader| loader.poll_result(Duration::ZERO))
            && self.online_trainer.is_some()
        {
            report_lost_profile(engine, "its profile is missing, so it is learning again");
        }
        if let Some(history) = self.online_trainer.as_ref().and_then(OnlineTrainer::take_resumed_history) {
            engine.resume_learning(history);
        }
        if let Some(TrainedProfile { profile, fingerprint, review_findings }) =
            self.online_trainer.as_ref().and_then(OnlineTrainer::take_profile)
        {
            review_findings.into_iter().for_each(|finding| engine.report_finding(finding));
            self.install_profile(profile, fingerprint, engine);
            self.start_detection();
        }
        self.host_directory_writer.poll_write();
        while let Some(config) = self.config_loader.poll_result(Duration::ZERO) {
            let result = config.and_then(|config| self.apply_config(config, engine, outputs));
            let result = result.map_err(|error| {
                error.context("nothing was reloaded, so the previous settings, profile and policy stay in force")
            });
            // Cleared first, so that every failed reload is logged, not only the first.
            self.health.clear_fault(Component::Reload);
            self.health.report_result(Component::Reload, result);
            self.health.update_status(|status| status.reload_count += 1);
        }
        self.poll_profile_loader(engine);
        if let Some(runner) = &self.candidate_runner {
            runner.report_findings(engine);
        }
    }

    /// Fails, and changes nothing, if `config` has a change that needs a restart.
    fn apply_config(
        &mut self,
        config: LoadedConfig,
        engine: &mut DetectionEngine,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let LoadedConfig { settings, outputs_config, profile, has_profile, fingerprint, policy, .. } = config;
        ensure!(settings.interfaces == self.settings.interfaces, "a change of interfaces needs a restart");
        ensure!(settings.store.directory == self.settings.store.directory, "a change of store.folder needs a restart");
        ensure!(settings.console == self.settings.console, "a change of the console needs a restart");
        match &self.online_trainer {
            _ if has_profile => {
                self.install_profile(profile, fingerprint, engine);
                self.start_detection();
            }
            Some(online_trainer) => {
                ensure!(
                    settings.get_profile_path() == self.settings.get_profile_path(),
                    "a change of the profile's path during learning needs a restart"
                );
                online_trainer.set_period(settings.get_learning_period());
                engine.set_learning_period(settings.get_learning_period().0);
                self.install_profile(profile, fingerprint, engine);
            }
            None => ensure!(
                settings.get_profile_path().is_none(),
                "the profile is missing; restart the sensor to learn a new one"
            ),
        }
        outputs.reconfigure(&outputs_config);
        self.settings = settings;
        self.publish_profile();
        if self.profile_loader.is_some() {
            self.request_profile_load();
        }
        info!("Reloaded the settings and the profile.");
        self.install_policy(&policy, engine);
        Ok(())
    }

    fn install_policy(&mut self, loaded: &LoadedPolicy, engine: &mut DetectionEngine) {
        engine.set_policy(&loaded.policy);
        self.host_directory_writer.set_directory(loaded.policy.host_directory.clone());
        if let Some(path) = &self.settings.policy {
            info!("The policy {} has {}.", path.display(), loaded.contents.join("; "));
        }
    }

    /// Updates only the part of `engine` that `fingerprint` shows to have changed.
    fn install_profile(&mut self, profile: Profile, fingerprint: ProfileFingerprint, engine: &mut DetectionEngine) {
        if fingerprint.model_checksum != self.fingerprint.model_checksum {
            engine.reload(&profile);
        } else if fingerprint.baseline_checksum != self.fingerprint.baseline_checksum {
            engine.set_baseline(&profile);
        }
        self.fingerprint = fingerprint;
        self.health.update_status(|status| {
            status.profile_hash = status.profile_hash.take().map(|_| fingerprint.format_hash())
        });
        self.profile = Arc::new(profile);
    }

    fn start_detection(&mut self) {
        if self.health.get_status().mode == SensorMode::Detecting {
            return;
        }
        if let Some(online_trainer) = self.online_trainer.take() {
            online_trainer.cancel();
        }
        self.health.update_status(|status| {
            status.mode = SensorMode::Detecting;
            status.profile_hash = Some(self.fingerprint.format_hash());
            status.learning_progress = 1.0;
        });
        self.record_profile_use();
        self.publish_profile();
        info!("Detecting with the profile.");
    }

    /// Saves the training checkpoints of whatever is being learned.
    pub fn close(self) -> Result<()> {
        let candidates_result = self.candidate_runner.map_or(Ok(()), CandidateRunner::close);
        self.online_trainer.map_or(Ok(()), OnlineTrainer::close).and(candidates_result)
    }
}
