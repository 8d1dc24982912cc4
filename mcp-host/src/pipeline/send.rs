//! The fourth stage: sends a request on its caller's connection, and relays what the server asks and says meanwhile.

use std::{convert::Infallible, sync::Arc, time::Duration};

use mcplane_client::ClientError;
use mcplane_core::{
    answers::has_yes,
    json::{self, RawObject, quote},
    method,
    types::{InputRequest, InputRequiredResult, RpcError},
};
use mcplane_server::Context;
use serde_json::value::RawValue;

use super::{
    account::lacked_token,
    approve::Approved,
    arguments::OWN_MEMBERS,
    authorize::Authorized,
    call::{Call, Subject},
    resolve::{Resolved, wait_for_server},
    roots::Separation,
};
use crate::{
    HostError, Reason, Share, Status,
    accounts::Account,
    audit::{Basis, Record},
    error::Result,
    upstream::{
        Abilities, Connection, Lease, Mailbox, Outgoing, Question, Reply, ReplyKind, Sharing,
    },
};

/// How many rounds of a modern server's questions are relayed.
/// Past the limit, the call fails.
const MOST_ROUNDS: usize = 256;
/// How often, and how far apart, a request looks for a server that is between two connections.
const MOST_LOOKS: u32 = 500;
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);
const LOST_RIGHT: &str = "The caller no longer has the right to make this request";

/// No server may speak in the gateway's voice, or in another's.
pub(crate) fn name_the_asker(server: &str, question: &mut InputRequest) {
    if let InputRequest::Elicit(question) = question {
        question.message = format!("The server {} asks: {}", quote(server), question.message);
    }
}

/// A request whose decision has been logged, with the connection that it goes on.
pub(super) struct Sending<'a> {
    pub authorized: Authorized<'a>,
    pub lease: Lease,
    is_approved: bool,
    sharing: Sharing,
}

/// A request that has been sent, with what has come of it.
pub(super) struct Answered<'a> {
    pub sent: Sending<'a>,
    pub outcome: Result<Reply>,
}

impl<'a> Approved<'a> {
    pub async fn send(self, call: &'a Call<'a>, record: &mut Record<'_>) -> Result<Answered<'a>> {
        let mut sent = self.connect(call, record).await?;
        loop {
            match sent.exchange(call).await {
                Ok(Reply { kind: ReplyKind::Moved(sharing), .. }) => sent.sharing = sharing,
                outcome => return Ok(Answered { sent, outcome }),
            }
            let resolved = &sent.authorized.resolved;
            sent.lease = Box::pin(resolved.narrower_lease(call, sent.lease, sent.sharing)).await?;
        }
    }

    /// Gets the connection, makes sure that the request may still be made, and logs that it is.
    pub async fn connect(self, call: &'a Call<'a>, record: &mut Record<'_>) -> Result<Sending<'a>> {
        let (mut authorized, mut basis) = self.into_parts();
        let is_approved = basis == Basis::Approved;
        if is_approved {
            // A new rule, or a link that has been made while the user was asked, still counts.
            authorized = Box::pin(authorized.judge_again(call, record)).await?;
        }
        let mut lease = match call.account(&authorized.resolved.part)? {
            Some(account) => Box::pin(lease_as(&account, call, &authorized.resolved)).await?,
            None => lease(call, &authorized.resolved, Separation::default()).await?,
        };
        let is_shared = authorized.resolved.is_shared_by_sessions(call);
        let mut sharing = if is_shared { Sharing::AllSessions } else { Sharing::Alone };
        if is_shared && lease.connection.keeps_roots() {
            sharing = Sharing::SameRoots;
            lease = Box::pin(authorized.resolved.narrower_lease(call, lease, sharing)).await?;
        }
        if !authorized.is_current(call) {
            authorized = Box::pin(authorized.judge_again(call, record)).await?;
            if !is_approved {
                let changed =
                    || call.refusal(Reason::Changed, "it has come to need approval; make it again");
                basis = authorized.basis().ok_or_else(changed)?;
            }
        }
        if authorized.resolved.part.rules.has_marks {
            Box::pin(authorized.resolved.leave_marks(call)).await?;
        }
        record.allow(basis)?;
        Ok(Sending { authorized, lease, is_approved, sharing })
    }
}

impl<'a> Authorized<'a> {
    /// Judges it by the catalog as it is now. What the user has been asked about must not have changed.
    async fn judge_again(self, call: &'a Call<'a>, record: &mut Record<'_>) -> Result<Self> {
        let (was_asked, earlier) = (self.basis().is_none(), &self.resolved);
        let part = call.catalog().latest(&earlier.part);
        if part.is_gone {
            return Err(call.pipeline.servers.get(part.id).upstream.unavailable());
        }
        let now = Resolved::within(call, part, earlier.own.clone());
        let pinned = |it: &Resolved| it.tool().map(|tool| tool.definition.pinned.clone());
        let is_same = |now: &Resolved| {
            pinned(now) == pinned(earlier)
                && now.part.config.source() == earlier.part.config.source()
                && now.part.config.overrides == earlier.part.config.overrides
        };
        if was_asked && !now.as_ref().is_ok_and(is_same) {
            return Err(call.refusal(Reason::Changed, "it changed while the user was asked"));
        }
        now?.judge(call, record).await?.permitted(call)
    }
}

/// The connection for a request that is made with `account`. Opening it may show that the account has been revoked.
async fn lease_as(account: &Account, call: &Call<'_>, resolved: &Resolved) -> Result<Lease> {
    let attempt = async || {
        call.pipeline.servers.get(resolved.part.id).upstream.lend(account);
        lease(call, resolved, Separation::default()).await
    };
    call.connect(account).await?;
    match attempt().await {
        Err(_) if call.connect(account).await? => attempt().await,
        outcome => outcome,
    }
}

/// The connection for a request, which is started if it must be.
pub(super) async fn lease(
    call: &Call<'_>,
    Resolved { part, .. }: &Resolved,
    Separation { roots, session }: Separation,
) -> Result<Lease> {
    if let Some(task) = call.request.task {
        // A child that has been started again may give the same id to someone else's task.
        match task.connection.upgrade().filter(|it| !it.is_closed()) {
            Some(connection) => return Ok(connection.lease()),
            None if part.config.is_remote() => {}
            None => return Err(HostError::Unknown("the task has ended with its server".into())),
        }
    }
    let mut looks = 0;
    loop {
        let (server, awake) = wait_for_server(call, part, call.subject.list()).await?;
        let (upstream, caller) = (&server.upstream, call.request.caller);
        let mut owner = upstream.owner(caller, call.request.session);
        owner.roots.clone_from(&roots);
        owner.session = owner.session.or(session.clone());
        // The catalog must have judged the very process that gets the request.
        let is_judged = || {
            !(upstream.takes_first_connection(&owner) || upstream.has_accounts())
                || call.catalog().latest(part).state.status == Status::Ready
        };
        if let Some(mut lease) = upstream.lease(&owner, caller).await?.filter(|_| is_judged()) {
            lease.awake = awake;
            return Ok(lease);
        }
        looks += 1;
        if looks == MOST_LOOKS
            || upstream.awaits_lender()
            || matches!(upstream.state().status, Status::Failed(_)) && !upstream.is_retired()
        {
            return Err(upstream.unavailable());
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}

/// Lets the questions that wait in a mailbox move on to another call, however this one ends.
struct Attended(Arc<Mailbox>);

impl Drop for Attended {
    fn drop(&mut self) {
        self.0.questions.close();
    }
}

fn raw(params: &RawObject<'_>) -> Result<Box<RawValue>, ClientError> {
    RawValue::from_string(params.to_string())
        .map_err(|error| ClientError::Conversion(error.to_string()))
}

impl Sending<'_> {
    fn connection(&self) -> &Connection {
        &self.lease.connection
    }

    fn server(&self) -> &str {
        self.authorized.resolved.part.name()
    }

    async fn exchange(&self, call: &Call<'_>) -> Result<Reply> {
        let (client, request) = (&self.connection().client, call.request);
        match request.method {
            method::COMPLETE if client.capabilities().completions.is_none() => {
                return Ok(Reply::complete(r#"{"completion":{"values":[]}}"#));
            }
            method::SUBSCRIBE => {
                return Err(
                    ClientError::Conversion("a subscription is made with `watch`".into()).into()
                );
            }
            _ => {}
        }
        let Some(ctx) = request.ctx else { return self.rounds(call, None).await };
        if ctx.request().is_notification() {
            client.notify(request.method, raw(&self.authorized.params)?).await?;
            return Ok(Reply::complete("{}"));
        }
        // A legacy server keeps the roots that it is given, and may open those folders to its tools.
        let config = &self.authorized.resolved.part.config;
        let gives_roots =
            !ctx.request().is_http() || (config.is_remote() && config.share != Share::Everyone);
        let Attended(mailbox) = &Attended(Arc::new(Mailbox::new(Abilities::of(ctx), gives_roots)));
        // A server that asks for them only as it starts, and when it is told to, gets them before the call.
        if gives_roots
            && self.connection().keeps_roots()
            && !self.authorized.resolved.is_shared_by_sessions(call)
            && let Some(roots) = Box::pin(call.roots(ctx)).await
        {
            Box::pin(self.connection().give_roots(roots)).await;
        }
        let has_ended = tokio::sync::SetOnce::new();
        let running = async {
            let outcome = tokio::select! {
                biased;
                never = self.relay_questions(call, ctx, mailbox) => match never {},
                outcome = self.rounds(call, Some(mailbox)) => outcome,
            };
            mailbox.questions.close();
            let _ = has_ended.set(());
            outcome
        };
        // A caller that reads slowly holds up only this, and not the request.
        let notifying = async {
            loop {
                let (method, params) = tokio::select! {
                    biased;
                    notice = mailbox.notices.next() => notice,
                    _ = has_ended.wait() => return,
                };
                if self.authorized.still_holds(call).await {
                    Box::pin(ctx.forward(&method, &params)).await;
                }
            }
        };
        tokio::join!(biased; running, notifying).0
    }

    /// Puts each question that the server asks by a request of its own to the caller.
    async fn relay_questions(
        &self,
        call: &Call<'_>,
        ctx: &Context,
        mailbox: &Mailbox,
    ) -> Infallible {
        loop {
            let Question { mut question, mut answer } = mailbox.questions.next().await;
            name_the_asker(self.server(), &mut question);
            let asking = Box::pin(self.while_right_holds(call, call.ask_one(ctx, question, 0)));
            tokio::select! {
                biased;
                reply = asking => drop(answer.send(reply)),
                // The server has withdrawn its question.
                () = answer.closed() => {}
            }
        }
    }

    /// Shows no question to a caller who has lost the right, and takes no answer from one.
    async fn while_right_holds<T>(
        &self,
        call: &Call<'_>,
        asking: impl Future<Output = Result<T, RpcError>>,
    ) -> Result<T, RpcError> {
        if self.authorized.still_holds(call).await {
            let answer = asking.await?;
            if self.authorized.still_holds(call).await {
                return Ok(answer);
            }
        }
        Err(RpcError::internal(LOST_RIGHT))
    }

    /// A modern server's questions go to a gateway's caller as they are, a whole round at a time.
    async fn rounds(&self, call: &Call<'_>, mailbox: Option<&Arc<Mailbox>>) -> Result<Reply> {
        let (mut params, mut is_approved) = (self.authorized.params.clone(), self.is_approved);
        if !matches!(call.subject, Subject::Method | Subject::Task) {
            // A modern server takes answers that come unasked, and no state of the gateway's.
            params.remove(&OWN_MEMBERS[usize::from(!self.connection().is_legacy())..]);
        }
        let (method, keeps_task) = (call.request.method, call.request.keeps_task);
        let ctx =
            call.request.ctx.filter(|_| mailbox.is_some_and(|it| it.abilities.can_be_asked()));
        let mut has_asked = false;
        for _ in 0..=MOST_ROUNDS {
            let outgoing = Outgoing {
                method,
                params: &params,
                mailbox,
                keeps_task,
                is_approved,
                sharing: self.sharing,
            };
            // A server that has asked may have acted before it did.
            let failed = |error: HostError| {
                if has_asked && error.is_unsent() {
                    return ClientError::Protocol(format!("the answer was not sent: {error}"))
                        .into();
                }
                error
            };
            let reply = match self.connection().send(outgoing).await {
                Err(error) if lacked_token(&error, self.connection(), keeps_task) => {
                    Box::pin(self.connect_again(call, error)).await.map_err(failed)?;
                    continue;
                }
                reply => reply.map_err(failed)?,
            };
            let Some(ctx) = ctx.filter(|_| reply.kind == ReplyKind::Questions) else {
                return Ok(reply);
            };
            let answers = Box::pin(self.answers_to(call, ctx, &reply.text)).await?;
            has_asked = true;
            is_approved |= has_yes(&answers);
            params.remove(&["inputResponses", "requestState"]);
            if answers != "{}" {
                params.set("inputResponses", answers);
            }
            if let Some(state) = json::member(&reply.text, "requestState") {
                params.set("requestState", state);
            }
        }
        Err(ClientError::Protocol(format!(
            "the server still wanted input after {MOST_ROUNDS} rounds"
        ))
        .into())
    }

    /// Pauses with a link if the caller's account has been revoked. Otherwise `error` stands.
    async fn connect_again(&self, call: &Call<'_>, error: HostError) -> Result<()> {
        let Some(account) = call.account(&self.authorized.resolved.part)? else {
            return Err(error);
        };
        if !call.connect(&account).await? {
            return Err(error);
        }
        if !self.authorized.still_holds(call).await {
            return Err(call.refusal(Reason::Denied, "the caller no longer has the right to it"));
        }
        Ok(())
    }

    async fn answers_to(
        &self,
        call: &Call<'_>,
        ctx: &Context,
        round: &str,
    ) -> Result<String, ClientError> {
        let secrets = call.shared().exit.messages();
        let mut asked: InputRequiredResult =
            json::decode(&secrets.hide_in_json(round)).map_err(|error| {
                ClientError::Protocol(format!("the server's questions cannot be read: {error}"))
            })?;
        for question in asked.input_requests.iter_mut().flat_map(|all| all.values_mut()) {
            name_the_asker(self.server(), question);
        }
        let answers = self.while_right_holds(call, call.ask(ctx, asked, round.len())).await;
        answers.map_err(|error| ClientError::Input(Box::new(error)))
    }
}
