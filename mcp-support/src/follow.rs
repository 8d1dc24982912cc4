//! Notices that a file has changed, and does no work while it has not.
//!
//! An event of the system only says when to look. The file is then compared with how it was, so it does not
//! matter whether an editor writes it in place, renames another over it, or turns a link.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

/// How long a file must stay the same, so that none is taken while it is written.
const SETTLING: Duration = Duration::from_millis(200);
/// How often a file is looked at with no event, since a network's file system sends none.
const RARELY: Duration = Duration::from_secs(30);
/// The same if the system will not watch it, as when the user has too many watchers.
const OFTEN: Duration = Duration::from_millis(500);

/// Changes whenever its file does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    modified: Option<SystemTime>,
    length: u64,
    inode: u64,
    is_readable: bool,
}

impl Stamp {
    /// That of the file at `path`, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        let about = path.metadata().ok()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&about);
        #[cfg(not(unix))]
        let inode = 0;
        let is_readable = about.is_file() && std::fs::File::open(path).is_ok();
        Some(Self { modified: about.modified().ok(), length: about.len(), inode, is_readable })
    }
}

/// Follows any number of files with one watcher of the system's. A clone is the same follower.
#[derive(Clone, Default)]
pub struct Follower {
    system: Arc<Mutex<Option<RecommendedWatcher>>>,
    events: watch::Sender<()>,
}

impl Follower {
    /// Begins to follow the file at `path`, which need not exist.
    pub fn follow(&self, path: &Path) -> FollowedFile {
        FollowedFile {
            path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
            events: self.events.subscribe(),
            follower: self.clone(),
            seen: None,
        }
    }

    fn start(&self) -> notify::Result<RecommendedWatcher> {
        // A log beside the file is written at each call and never closed, so on Linux it causes no event.
        let unwanted = if cfg!(target_os = "linux") {
            EventKindMask::MODIFY_DATA
        } else {
            EventKindMask::empty()
        };
        let kinds = (EventKindMask::CORE | EventKindMask::ACCESS_CLOSE) - unwanted;
        let events = self.events.clone();
        RecommendedWatcher::new(
            move |_| events.send_replace(()),
            notify::Config::default().with_event_kinds(kinds),
        )
    }

    /// Watches the folder of `path`, and also what a link or a mount puts there from elsewhere.
    fn watch(&self, path: &Path) -> notify::Result<()> {
        let mut system = self.system.lock().unwrap_or_else(PoisonError::into_inner);
        let system = match &mut *system {
            Some(system) => system,
            none => none.insert(self.start()?),
        };
        let real = path.canonicalize().ok();
        let folders = [Some(path), real.as_deref()].into_iter().flatten().filter_map(Path::parent);
        folders
            .chain(real.as_deref())
            .try_for_each(|place| system.watch(place, RecursiveMode::NonRecursive))
    }
}

/// One file that is followed.
pub struct FollowedFile {
    path: PathBuf,
    follower: Follower,
    events: watch::Receiver<()>,
    /// It is absent until the first look.
    seen: Option<Option<Stamp>>,
}

impl FollowedFile {
    /// Waits until the file has changed, come or gone, and has settled. The first call waits only for it to
    /// settle, since it may have changed before it was followed.
    pub async fn changed(&mut self) {
        loop {
            let is_watched = self.follower.watch(&self.path).is_ok();
            self.events.mark_unchanged();
            let stamp = Stamp::of(&self.path);
            if self.seen == Some(stamp) {
                let _ =
                    timeout(if is_watched { RARELY } else { OFTEN }, self.events.changed()).await;
            }
            // This also keeps a busy folder from taking a whole core.
            let stamp = Stamp::of(&self.path);
            sleep(SETTLING).await;
            if self.seen != Some(stamp) && stamp == Stamp::of(&self.path) {
                self.seen = Some(stamp);
                return;
            }
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[tokio::test]
    async fn every_way_of_changing_a_file_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::create_dir(at("elsewhere")).unwrap();
        let mut file = Follower::default().follow(&at("file"));
        file.changed().await;

        let rename_over = || fs::rename(at("draft"), at("file")).unwrap();
        let changes: [&dyn Fn(); 6] = [
            &|| fs::write(at("file"), "made").unwrap(),
            &|| fs::write(at("file"), "same").unwrap(),
            &|| fs::write(at("draft"), "renamed").map(|()| rename_over()).unwrap(),
            &|| {
                fs::write(at("elsewhere/real"), "linked").unwrap();
                symlink(at("elsewhere/real"), at("draft")).unwrap();
                rename_over();
            },
            &|| fs::write(at("elsewhere/real"), "written behind the link").unwrap(),
            &|| fs::remove_file(at("file")).unwrap(),
        ];
        for (number, change) in changes.into_iter().enumerate() {
            let changing = async { change() };
            let (noticed, ()) = tokio::join!(biased; timeout(RARELY / 2, file.changed()), changing);
            assert!(noticed.is_ok(), "change {number}");
        }
    }
}
