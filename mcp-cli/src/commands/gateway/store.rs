//! Where a gateway keeps what must outlast it.

use std::{
    io,
    path::{Path, PathBuf},
};

use mcplane::{Redis, ServerBuilder, Sqlite};
use mcplane_support::file;
use sha2::{Digest, Sha256};

use super::store_key::key_in;
use crate::{
    failure::{Failure, Result},
    trust,
};

const KEYS: &str = "MCPLANE_STATE_KEYS";

fn sqlite_path(url: &str) -> Option<&Path> {
    let path = url.trim().strip_prefix("sqlite:").filter(|path| !path.is_empty())?;
    Some(Path::new(path.strip_prefix("//").unwrap_or(path)))
}

/// The files of the store of `--store`, which no sandbox may reach.
pub(super) fn files(url: &str) -> Vec<PathBuf> {
    sqlite_path(url)
        .map_or_else(Vec::new, |path| vec![path.into(), path.with_added_extension("key")])
}

/// Gives `server` the store of `--store`. With Redis it becomes a replica.
pub(super) async fn given(server: ServerBuilder, url: &str) -> Result<ServerBuilder> {
    if let Some(path) = sqlite_path(url) {
        return sqlite(server, path);
    }
    match url.trim().split_once(':') {
        Some(("redis" | "rediss" | "redis+sentinel" | "rediss+sentinel", _)) => {
            let redis = Redis::connect(url).await.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => {
                    Failure::usage(error.to_string())
                }
                _ => Failure::connection(error),
            })?;
            let redis = redis.prefix("mcplane-gateway:");
            Ok(server.replica(redis.clone(), redis))
        }
        // It may hold a password.
        _ => Err(Failure::usage(
            "--store takes sqlite:PATH, redis://HOST, rediss://HOST or redis+sentinel://HOST/NAME",
        )),
    }
}

/// Gives `server` a store in the user's folder. The holders of keys have only the names that their `config` gives
/// them, so each such file gets a store of its own.
pub(super) fn in_home(server: ServerBuilder, config: Option<&Path>) -> Result<ServerBuilder> {
    let folder = trust::home()?.join("gateway");
    let name = match config {
        Some(config) => {
            let path = std::path::absolute(config)?;
            let digest = Sha256::digest(path.as_os_str().as_encoded_bytes());
            let hex: String = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
            format!("accounts-{hex}.db")
        }
        None => "logins.db".to_owned(),
    };
    drop(file::FolderLock::take(&folder)?);
    sqlite(server, &folder.join(name))
}

fn sqlite(server: ServerBuilder, path: &Path) -> Result<ServerBuilder> {
    let server =
        server.store(Sqlite::open(path).map_err(|error| Failure::usage(error.to_string()))?);
    let key_file = path.with_added_extension("key");
    let has_own_keys = std::env::var_os(KEYS).is_some_and(|keys| !keys.is_empty());
    if has_own_keys {
        return Ok(server);
    }
    let key = key_in(&key_file).map_err(|error| {
        Failure::usage(format!("the key {} cannot be used: {error}", key_file.display()))
    })?;
    Ok(server.state_keys([key]))
}
