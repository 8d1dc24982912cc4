//! Serves all requests of one principal on one replica, their *home*, for a server that keeps processes for each.
//!
//! Any replica takes a request and checks its credentials. The `directory` in the store says where its principal's
//! home is, and `relay` carries the request there over the bus. A principal who has none becomes one of the
//! `residents` of the replica that has their request. These invariants hold:
//!
//! - A replica serves a principal only if the directory has just named it, and only while its lease is valid.
//! - Another replica takes a principal over only when their home has let them go, or has lost its lease.
//! - A home lets a principal go only when their processes have ended.
//! - A request is sent again only if it cannot have started.

mod directory;
mod pipe;
mod relay;
mod residents;

use std::{
    io,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Method, request::Parts};
use http_body::Body;
use mcplane_core::{header, json, jsonrpc::RequestId, method};
use mcplane_runtime::task::BoxFuture;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

pub(super) use self::relay::serve_other_replica;
use self::{
    directory::{Directory, Home, Record},
    residents::{Resident, Residents},
};
use super::{
    HttpBody,
    message::{
        request,
        response::{Refusal, Response},
    },
    service::dispatch,
};
use crate::{Caller, Server, Store, replica::Message, server::Shared};

/// How long a request waits for its home to answer, or to let its principal go.
/// Past the limit, the request gets 503.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// How often the residents' records are checked and renewed.
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// How long the other replicas have to send their reports.
const REPORT_TIME: Duration = Duration::from_secs(1);

/// What a replica keeps in its own process for each principal, as a gateway keeps their servers.
pub trait LocalState: Send + Sync + 'static {
    /// Whether it has anything of `principal`'s that a move would lose.
    fn holds(&self, principal: &str) -> bool;

    /// Begins to end all that it has of `principal`'s. The future resolves when that is gone.
    fn release(&self, principal: &str) -> BoxFuture<'static, ()>;

    /// Its answer to [`Server::ask_other_replicas`].
    fn report(&self, question: &str) -> String;
}

pub(crate) struct Affinity {
    state: Box<dyn LocalState>,
    directory: Directory,
    residents: Residents,
    work: OnceLock<JoinSet<()>>,
}

/// A request whose credentials have been checked, and whose body has been read.
struct Visit {
    parts: Parts,
    body: Bytes,
}

impl Visit {
    fn principal(&self) -> &str {
        self.parts.extensions.get().map_or("", Caller::principal)
    }

    /// Whether it opens a stream that has no end of its own.
    fn is_stream(&self) -> bool {
        self.parts.method == Method::GET
            || self.parts.headers.get(header::METHOD).is_some_and(|it| it == method::LISTEN)
    }

    /// The id of its request, unless it is an answer, a notification or a batch.
    fn id(&self) -> Option<RequestId> {
        let text = str::from_utf8(&self.body).ok()?;
        json::member(text, "method")?;
        RequestId::from_raw(json::member(text, "id")?)
    }

    fn refusal(&self, refusal: Refusal) -> Refusal {
        match self.id() {
            Some(id) => refusal.of(&id),
            None => refusal,
        }
    }
}

fn store_failure(error: io::Error) -> Refusal {
    tracing::error!(%error, "the store cannot tell which replica serves a caller");
    Refusal::busy("The store is unavailable")
}

impl Affinity {
    pub fn new(state: Box<dyn LocalState>, shared: &Shared) -> Option<Self> {
        let directory = Directory::new(shared.replica()?.clone(), &shared.info.name);
        Some(Self { state, directory, residents: Residents::default(), work: OnceLock::new() })
    }

    pub fn start(&self, server: &Server) {
        if self.work.get().is_none() && tokio::runtime::Handle::try_current().is_ok() {
            self.work.get_or_init(|| {
                let mut work = JoinSet::new();
                work.spawn(self.directory.keep_lease());
                work.spawn(check_residents(Arc::downgrade(&server.0)));
                work
            });
        }
    }

    pub fn is_ready(&self) -> bool {
        self.directory.has_lease()
    }

    /// Answers a request here, or has its principal's home answer it.
    pub(super) async fn serve(
        &self,
        server: &Server,
        parts: Parts,
        credentials: Option<HeaderValue>,
        body: impl Body<Data = Bytes>,
    ) -> Result<Response, Refusal> {
        let (body, weight) = request::read_body(server, body).await?;
        let visit = Visit { parts, body: body.into() };
        let (key, deadline) = (self.directory.key(visit.principal()), Instant::now() + PATIENCE);
        while Instant::now() < deadline {
            match self.find(server, &key, &visit).await.map_err(|it| visit.refusal(it))? {
                Place::Here(stay) => {
                    drop(weight);
                    return Ok(serve_here(server, visit, stay).await);
                }
                Place::At(replica) => {
                    let relaying = relay::send(server, &replica, &visit, credentials.as_ref());
                    if let Some(response) = relaying.await.map_err(|it| visit.refusal(it))? {
                        return Ok(response);
                    }
                    if self.directory.has_gone(&replica).await.map_err(store_failure)? {
                        self.directory.free(&key, &replica).await.map_err(store_failure)?;
                        continue;
                    }
                }
                Place::Unsettled => {}
            }
            sleep(RETRY_EVERY).await;
        }
        tracing::warn!(
            "another replica does not answer; check that all have the same MCPLANE_STATE_KEYS"
        );
        Err(visit.refusal(Refusal::busy("The replica that serves this caller does not answer")))
    }

    /// Finds a principal's home, which becomes this replica if they have none.
    async fn find(&self, server: &Server, key: &str, visit: &Visit) -> Result<Place, Refusal> {
        let record = self.look_up(server, key).await.map_err(store_failure)?;
        if let Some(other) = self.directory.other_home(&record) {
            return Ok(Place::At(other.clone()));
        }
        if !self.directory.has_lease() {
            return Ok(Place::Unsettled);
        }
        if record.home.is_none() || self.residents.get(key).is_none() {
            self.residents.ensure_room(key)?;
            if !self.directory.claim(key, &record).await.map_err(store_failure)? {
                return Ok(Place::Unsettled);
            }
            self.residents.add(key, visit.principal());
            // An earlier home may have been frozen, or the store may have lost its record.
            let _ = server.shared().tell_replicas(Message::Moved(key.to_owned())).await;
        }
        Ok(self.enter(server, key, visit).map_or(Place::Unsettled, Place::Here))
    }

    /// A replica that is stopping takes only what lets a call of its own finish.
    fn enter(&self, server: &Server, key: &str, visit: &Visit) -> Option<residents::Stay> {
        let starts_work = || {
            (visit.is_stream() || visit.id().is_some())
                && !server.shared().paused.principals().contains(visit.principal())
        };
        if !self.directory.has_lease() || (self.residents.is_closed() && starts_work()) {
            return None;
        }
        self.residents.enter(key, visit.is_stream())
    }

    /// Reads a principal's record. If another replica has taken them over, all that runs here for them ends.
    async fn look_up(&self, server: &Server, key: &str) -> io::Result<Record> {
        // One who becomes a resident during the reading is newer than the record.
        let resident = self.residents.get(key);
        let record = self.directory.read(key).await?;
        if let Some(resident) = resident
            && self.directory.other_home(&record).is_some()
            && self.residents.remove(&resident)
        {
            resident.has_left.set();
            server.shared().paused.give_up_all_of(&resident.principal);
            server.endpoint().sessions.forget_all_of(&resident.principal);
            drop(self.state.release(&resident.principal));
        }
        Ok(record)
    }

    /// Renews a resident's record, unless it names another replica.
    pub(super) async fn check(&self, server: &Server, key: &str) -> io::Result<()> {
        let is_resident = || self.residents.get(key).is_some_and(|it| !it.has_left.is_set());
        if is_resident() {
            let record = self.look_up(server, key).await?;
            if is_resident() && self.directory.other_home(&record).is_none() {
                self.directory.claim(key, &record).await?;
            }
        }
        Ok(())
    }

    /// Lets any replica have a resident who has left, once their processes have ended.
    async fn hand_over(&self, resident: Arc<Resident>) {
        self.state.release(&resident.principal).await;
        if let Err(error) = self.directory.free(&resident.key, self.directory.own()).await {
            tracing::warn!(%error, "a caller cannot be handed over to the other replicas");
        }
        self.residents.remove(&resident);
    }

    /// Hands each resident over as soon as they have no call running or paused, or the server has closed.
    pub(super) async fn drain(&self, server: &Server) {
        self.residents.close();
        let mut handovers = JoinSet::new();
        while !self.residents.is_empty() {
            let is_cut_off = server.endpoint().capacity.is_closed();
            let paused = || server.shared().paused.principals();
            for resident in self.residents.dismiss_finished(is_cut_off, paused) {
                let server = server.clone();
                handovers.spawn(async move {
                    if let Some(affinity) = server.affinity() {
                        affinity.hand_over(resident).await;
                    }
                });
            }
            sleep(RETRY_EVERY / 5).await;
        }
    }

    pub(super) fn report(&self, question: &[u8]) -> String {
        self.state.report(&String::from_utf8_lossy(question))
    }
}

enum Place {
    Here(residents::Stay),
    At(Home),
    /// It is changing, so the request must look again.
    Unsettled,
}

async fn serve_here(server: &Server, visit: Visit, stay: residents::Stay) -> Response {
    let body = HttpBody::whole(visit.body);
    let mut response = dispatch(server, visit.parts, body).await;
    response.body_mut().end_when(stay.ended());
    response
}

/// Lets idle residents go, and checks the others' records now and then, and after each gap in the lease.
async fn check_residents(shared: Weak<Shared>) {
    let gaps = shared.upgrade().and_then(|it| Some(Server(it).affinity()?.directory.recoveries()));
    let Some(mut gaps) = gaps else { return };
    loop {
        let _ = tokio::time::timeout(CHECK_EVERY, gaps.changed()).await;
        let Some(server) = shared.upgrade().map(Server) else { return };
        let Some(affinity) = server.affinity() else { return };
        for resident in affinity.residents.dismiss_idle(|it| affinity.state.holds(it)) {
            affinity.hand_over(resident).await;
        }
        for key in affinity.residents.keys() {
            if affinity.check(&server, &key).await.is_err() {
                break;
            }
        }
    }
}

impl Server {
    pub(super) fn affinity(&self) -> Option<&Affinity> {
        self.endpoint().affinity.as_ref()
    }

    /// The store that it shares with other replicas, if it is one.
    #[doc(hidden)]
    pub fn store_of_replicas(&self) -> Option<Arc<dyn Store>> {
        self.shared().replica().map(|replica| replica.store.clone())
    }

    /// The [reports](LocalState::report) of the other replicas that answer within a second.
    #[doc(hidden)]
    pub async fn ask_other_replicas(&self, question: &str) -> io::Result<Vec<String>> {
        let Some(replica) = self.shared().replica() else { return Ok(Vec::new()) };
        let reports = replica.survey(question.as_bytes(), REPORT_TIME).await?;
        Ok(reports.iter().map(|report| String::from_utf8_lossy(report).into_owned()).collect())
    }
}
