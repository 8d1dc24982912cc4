//! Where logins are kept.

use std::{
    io,
    sync::{Arc, Mutex},
};

use mcplane_runtime::task::{BoxFuture, lock};

use super::login::Login;

/// Keeps one user's logins.
pub trait TokenStore: Send + Sync + 'static {
    /// Every login.
    fn all(&self) -> BoxFuture<'_, io::Result<Vec<Login>>>;

    /// Keeps `login` in place of the one with its issuer and resource.
    fn put(&self, login: Login) -> BoxFuture<'_, io::Result<()>>;

    /// Forgets the login with the issuer and resource of this one.
    fn remove(&self, login: Login) -> BoxFuture<'_, io::Result<()>>;

    /// Waits until nobody else who shares the store is refreshing, and keeps them from it until the
    /// result is dropped. The other methods are called meanwhile.
    fn lock(&self) -> BoxFuture<'_, io::Result<Box<dyn Send>>>;
}

impl<S: TokenStore + ?Sized> TokenStore for Arc<S> {
    fn all(&self) -> BoxFuture<'_, io::Result<Vec<Login>>> {
        S::all(self)
    }

    fn put(&self, login: Login) -> BoxFuture<'_, io::Result<()>> {
        S::put(self, login)
    }

    fn remove(&self, login: Login) -> BoxFuture<'_, io::Result<()>> {
        S::remove(self, login)
    }

    fn lock(&self) -> BoxFuture<'_, io::Result<Box<dyn Send>>> {
        S::lock(self)
    }
}

/// Logins in the memory of this process. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct MemoryTokens {
    logins: Arc<Mutex<Vec<Login>>>,
    refreshing: Arc<tokio::sync::Mutex<()>>,
}

impl MemoryTokens {
    /// A store with no logins.
    pub fn new() -> Self {
        Self::default()
    }
}

impl TokenStore for MemoryTokens {
    fn all(&self) -> BoxFuture<'_, io::Result<Vec<Login>>> {
        Box::pin(async { Ok(lock(&self.logins).clone()) })
    }

    fn put(&self, login: Login) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async { login.enter(&mut lock(&self.logins)) })
    }

    fn remove(&self, login: Login) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            lock(&self.logins).retain(|other| !login.has_key_of(other));
            Ok(())
        })
    }

    fn lock(&self) -> BoxFuture<'_, io::Result<Box<dyn Send>>> {
        Box::pin(async { Ok(Box::new(self.refreshing.clone().lock_owned().await) as _) })
    }
}
