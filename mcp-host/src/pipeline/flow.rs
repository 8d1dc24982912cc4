//! Remembers which private and untrusted tools each conversation has used.
//!
//! A mark is set before its request is sent, since an error, a question or a progress report can carry data as well as
//! a result can. Over HTTP it is in the gateway's store, where other replicas and the next process find it. The process
//! keeps a copy, in case the store restarts empty.
//!
//! In format 1 a mark's key is `flow:1:DIGEST:private` or `…:untrusted`, and its value is the tool's name. The digest
//! is the SHA-256 of the principal, a zero byte, and the session's id if there is one.

use std::{
    collections::HashMap,
    io,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mcplane_core::header;
use mcplane_runtime::{Latch, task::lock};
use mcplane_server::{Caller, Context, MemoryStore, Store};
use sha2::{Digest, Sha256};

use super::{
    Pipeline,
    call::{Address, Call, Subject},
    resolve::{Resolved, shown_tool},
};
use crate::{
    Flow, HostError,
    error::Result,
    policy::{Mark, server_and_name},
};

/// How long a mark is kept after the last use of its tool, if its caller has no session, and if they have one.
const PRINCIPAL_TIME: Duration = Duration::from_secs(8 * 3600);
const SESSION_TIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// A resource's name is its URI, which can be of any length.
/// Past the limit, the name is cut.
const LONGEST_NAME: usize = 256;
/// Stands for the name in a mark that has been lost.
const LOST: &str = "whatever was used before the gateway restarted";

/// The marks of the conversations that end with this process. Those with no session or agent are one.
#[derive(Default)]
pub(super) struct LocalMarks {
    by_conversation: Mutex<HashMap<Option<Latch>, [Option<String>; 2]>>,
    /// Whether its conversations began in a process that has taken their marks with it. They then have both.
    are_lost: AtomicBool,
    /// The marks that this process has put in the gateway's store.
    copies: MemoryStore,
}

/// Where the marks of a request's conversation are.
enum Memory<'a> {
    Local(&'a LocalMarks, Option<Latch>),
    Stored { ctx: &'a Context, copies: &'a MemoryStore, digest: String, time: Duration },
}

impl<'a> Memory<'a> {
    fn of(call: &Call<'a>) -> Self {
        let request = call.request;
        let Some(ctx) = request.ctx.or(request.part_of).filter(|ctx| ctx.request().is_http())
        else {
            let conversation = request.conversation.or(request.session);
            return Self::Local(&call.pipeline.marks, conversation.cloned());
        };
        let session =
            request.session.and_then(|_| ctx.request().http()?.headers.get(header::SESSION));
        let session = session.map(|id| String::from_utf8_lossy(id.as_bytes()));
        let principal = request.caller.map_or("", Caller::principal);
        let digest =
            Sha256::digest(format!("{principal}\0{}", session.as_deref().unwrap_or_default()));
        Self::Stored {
            ctx,
            copies: &call.pipeline.marks.copies,
            digest: digest.iter().map(|byte| format!("{byte:02x}")).collect(),
            time: if session.is_some() { SESSION_TIME } else { PRINCIPAL_TIME },
        }
    }

    async fn get(&self, mark: Mark) -> io::Result<Option<String>> {
        match self {
            Self::Local(all, conversation) => {
                let marks = lock(&all.by_conversation);
                let known = marks.get(conversation).and_then(|it| it[mark as usize].clone());
                Ok(known.or_else(|| all.are_lost.load(Relaxed).then(|| LOST.to_owned())))
            }
            Self::Stored { ctx, copies, digest, .. } => {
                let key = key(digest, mark);
                let name = match ctx.server().store().get(&key).await? {
                    None => copies.get(&key).await?,
                    stored => stored,
                };
                Ok(name.map(|it| String::from_utf8_lossy(&it).into_owned()))
            }
        }
    }

    /// Notes a use of the tool `own` of `server`, which has `marks`.
    async fn note(&self, marks: &[Mark], server: &str, own: &str) -> io::Result<()> {
        let name = || format!("{server}/{}", &own[..own.floor_char_boundary(LONGEST_NAME)]);
        let is_private = marks.contains(&Mark::Private);
        if is_private {
            self.set(Mark::Private, name()).await?;
        }
        if marks.contains(&Mark::Untrusted) {
            // A tool that is both does not hide the page that may have led to it.
            let earlier = if is_private { self.get(Mark::Untrusted).await? } else { None };
            self.set(Mark::Untrusted, earlier.unwrap_or_else(name)).await?;
        }
        Ok(())
    }

    async fn set(&self, mark: Mark, name: String) -> io::Result<()> {
        match self {
            Self::Local(all, conversation) => {
                let mut all = lock(&all.by_conversation);
                if !all.contains_key(conversation) {
                    // Only this table still holds the latch of a conversation that has ended.
                    all.retain(|other, _| other.as_ref().is_none_or(Latch::is_shared));
                }
                all.entry(conversation.clone()).or_default()[mark as usize] = Some(name);
                Ok(())
            }
            Self::Stored { ctx, copies, digest, time } => {
                let (key, name) = (key(digest, mark), name.into_bytes());
                // With no room for a copy, the store still has the mark.
                let _ = copies.put(&key, name.clone(), *time).await;
                ctx.server().store().put(&key, name, *time).await
            }
        }
    }
}

fn key(digest: &str, mark: Mark) -> String {
    format!("flow:1:{digest}:{}", mark.key())
}

fn unavailable(error: io::Error) -> HostError {
    tracing::warn!(%error, "the store cannot keep the marks of the flow rule");
    HostError::Unavailable(
        "the request was not sent, because the gateway's store has failed".into(),
    )
}

impl crate::Host {
    /// Says that its sessions began in another process, so that the flow rule assumes the worst of them.
    #[doc(hidden)]
    pub fn continue_sessions(&self) {
        self.pipeline.marks.are_lost.store(true, Relaxed);
    }
}

impl Pipeline {
    /// Marks an agent's conversation for a call in a history that it has been given.
    pub async fn recall(&self, conversation: Option<Latch>, shown: &str) -> io::Result<()> {
        let catalog = &self.servers.catalog;
        let found = shown_tool(catalog, Address::Catalog, shown, false);
        let (server, own) = match (&found, server_and_name(shown)) {
            (Some((part, tool)), _) => (part.name(), &*tool.definition.item.name),
            // Its server may be down or gone by now.
            (None, (server, own)) => (server.unwrap_or_default(), own),
        };
        let new_name = found.as_ref().and_then(|(part, _)| part.config.new_name(own));
        let marks = catalog.rules().marks(server, own, new_name, Some(shown));
        Memory::Local(&self.marks, conversation).note(&marks, server, own).await
    }
}

impl Resolved {
    /// The marks of what it acts on, and the name of that. A task has those of the tool that has started it.
    fn marks<'a>(&'a self, call: &Call<'a>) -> (Vec<Mark>, &'a str) {
        let tool = self.tool().or(call.request.task.map(|task| &task.tool));
        let own = tool.map_or(&*self.own, |tool| &tool.definition.item.name);
        let shown = tool.map(|tool| &*tool.name);
        (self.part.rules.marks(self.part.name(), own, self.part.config.new_name(own), shown), own)
    }

    pub fn is_outbound(&self, call: &Call<'_>) -> bool {
        self.marks(call).0.contains(&Mark::Outbound)
    }

    /// What its conversation has read, if that is a reason to ask about it.
    pub async fn flow(&self, call: &Call<'_>) -> Result<Option<Flow>> {
        let is_repeated = call.subject == Subject::Task || call.request.is_renewal;
        if is_repeated || !self.is_outbound(call) {
            return Ok(None);
        }
        let memory = Memory::of(call);
        let private = memory.get(Mark::Private).await.map_err(unavailable)?;
        let untrusted = memory.get(Mark::Untrusted).await.map_err(unavailable)?;
        Ok(private.zip(untrusted).map(|(private, untrusted)| Flow { private, untrusted }))
    }

    pub async fn leave_marks(&self, call: &Call<'_>) -> Result<()> {
        let (marks, own) = self.marks(call);
        Memory::of(call).note(&marks, self.part.name(), own).await.map_err(unavailable)
    }
}

#[test]
fn the_keys_of_format_1_keep_their_names() {
    assert_eq!(key("ab", Mark::Private), "flow:1:ab:private");
    assert_eq!(key("ab", Mark::Untrusted), "flow:1:ab:untrusted");
}
