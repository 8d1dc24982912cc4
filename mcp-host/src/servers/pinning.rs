//! Holds running servers to their pins, and reviews and pins them.

use std::sync::{Arc, Mutex};

use mcplane_core::json::{self, quote};
use mcplane_runtime::task::lock;
use mcplane_support::follow::Follower;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{Server, Servers};
use crate::{
    HostError, LockFile, Review, Status,
    error::Result,
    pins::{Pin, Pins, views::Views},
    upstream::{Hindrance, ListKind},
};

/// The pins of a host.
pub(crate) struct Pinning {
    file: Option<LockFile>,
    /// Whether only pinned servers are started.
    pub(super) is_needed: bool,
    /// All of them, also those of servers that this host lacks.
    pub(super) pins: Mutex<Arc<Pins>>,
}

impl Pinning {
    pub fn read(file: Option<LockFile>, is_needed: bool) -> Result<Self> {
        let pins = file.as_ref().map(LockFile::read).transpose()?.unwrap_or_default();
        Ok(Self { file, is_needed, pins: Mutex::new(pins) })
    }
}

impl Server {
    /// Takes its pin from `pins`, and says whether that has changed it.
    pub(super) fn take_pin(&self, pins: &Pins, is_pin_needed: bool) -> bool {
        let (upstream, mut held) = (&self.upstream, lock(&self.pin));
        let (config, new) = (&upstream.config, pins.get(upstream.config.name()));
        let has_changed = held.as_ref().map(|(stored, _)| stored) != new;
        if has_changed {
            let both = new.map(|new| match Pin::clone(new).concealed(config) {
                same if same == **new => (new.clone(), new.clone()),
                concealed => (new.clone(), Arc::new(concealed)),
            });
            let earlier = std::mem::replace(&mut *held, both).map(|(_, concealed)| concealed);
            if let Some(((_, pin), offer)) = held.as_ref().zip(upstream.state().offer)
                && pin.is_upgrade_of(earlier.as_deref(), &offer, config)
            {
                upstream.restart();
            }
            upstream.repin(new.is_some_and(|pin| pin.is_of(config)));
        }
        upstream.hold_back(match new {
            Some(pin) => pin.hindrance_for(config),
            None => (is_pin_needed && !config.is_built_in).then_some(Hindrance::NoPin),
        });
        has_changed
    }

    /// How it differs from its pin. Without `views`, what is pinned of those stays as it is.
    pub fn review(&self, views: Option<Views>) -> Result<Review> {
        let (upstream, pin) = (&self.upstream, lock(&self.pin).clone());
        let (config, pin) = (&upstream.config, pin.as_ref().map(|(stored, _)| &**stored));
        if let Some(pin) = pin.filter(|pin| pin.hindrance_for(config).is_some()) {
            return Ok(Review::of_source(config, pin));
        }
        let is_whole = !config.is_built_in
            && upstream.has_listed(ListKind::Prompts)
            && upstream.has_listed(ListKind::Skills);
        let offer = upstream.state().offer.filter(|_| is_whole).ok_or_else(|| {
            let server = quote(config.name());
            HostError::Unavailable(format!("the server {server} has offered nothing to pin"))
        })?;
        Ok(Review::new(config, pin, &offer, views))
    }
}

impl Servers {
    /// Takes new pins, and judges the servers whose own have changed.
    fn set_pins(&self, read: impl FnOnce(&Pins) -> Result<Arc<Pins>>) -> Result<()> {
        let mut held = lock(&self.pinning.pins);
        *held = read(&held)?;
        for (_, server) in self.configured() {
            if server.take_pin(&held, self.pinning.is_needed) {
                for (host, id) in server.hosts().iter() {
                    host.judge(*id);
                }
            }
        }
        Ok(())
    }

    /// Takes what other processes pin. It never ends.
    pub async fn follow_lock_file(self: Arc<Self>, follower: Follower) {
        let Some(file) = self.pinning.file.clone() else { return std::future::pending().await };
        let mut followed = follower.follow(file.path());
        loop {
            followed.changed().await;
            // A file that is gone or half edited unpins nothing while we run.
            if !file.path().exists() {
                continue;
            }
            let (servers, file) = (self.clone(), file.clone());
            if let Ok(Err(error)) =
                spawn_blocking(move || servers.set_pins(|_| Ok(file.read()?))).await
            {
                tracing::warn!(error = %json::one_line(&error.to_string()), "the last pins still hold");
            }
        }
    }

    pub fn named(&self, name: &str) -> Result<Arc<Server>> {
        Ok(self.get(self.catalog.server(name)?.id))
    }

    pub async fn review_with_views(&self, name: &str) -> Result<Review> {
        let server = self.named(name)?;
        let _awake = server.upstream.wake().await;
        if matches!(server.upstream.state().status, Status::Idle | Status::Starting) {
            server.upstream.started(&ListKind::ALL).await;
        }
        let Some((lease, offer)) =
            server.upstream.lease_for_reading().zip(server.upstream.state().offer)
        else {
            return server.review(None);
        };
        let redact = |text: &str| self.shared.exit.redact(text);
        server.review(Some(Views::read(&lease.connection.client, &offer.lists, &redact).await))
    }

    pub fn pin(&self, review: &Review) -> Result<()> {
        let details = || json!({ "differences": review.differences.len() });
        self.shared.audit.record("pin", Some(&review.server), details)?;
        self.set_pins(|held| {
            let Some(file) = &self.pinning.file else {
                let mut pins = held.clone();
                pins.insert(review.server.clone(), Arc::new(review.pin.clone()));
                return Ok(Arc::new(pins));
            };
            file.pin_beside(review, held)?;
            Ok(file.read()?)
        })
    }
}
