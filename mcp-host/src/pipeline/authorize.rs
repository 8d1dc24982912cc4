//! The second stage: holds a request to the pin, the schema, the policy and the rate limits.

use std::sync::{Arc, Mutex};

use mcplane_core::{
    json::{self, RawObject, quote_inexact_numbers},
    meta, method,
};
use mcplane_runtime::task::lock;
use serde_json::json;

use super::{
    SMALL,
    arguments::{
        are_plainly_valid, check_arguments, check_for_marker, check_reading, read_arguments,
        with_fixed_arguments,
    },
    call::{Call, RightsVersion, SERVER_KEY, Subject},
    is_revoked,
    resolve::{Found, Resolved},
    skill::{self, SkillChecks},
    view,
};
use crate::{
    Decision, HostError, Kind, Reason, Status, Withheld,
    audit::{Basis, Record},
    catalog::{Objection, Part, Target, rules_of_tool},
    error::Result,
    policy::{Decided, DecidedBy, Facts, MatchedRules, Topic},
};

/// The members of `_meta` that belong to one connection.
const OWN_META: [&str; 7] = [
    meta::PROTOCOL_VERSION,
    meta::CLIENT_CAPABILITIES,
    meta::CLIENT_INFO,
    meta::LOG_LEVEL,
    meta::PROGRESS_TOKEN,
    meta::SUBSCRIPTION_ID,
    SERVER_KEY,
];

/// What the checks have come to, before anything is counted or asked.
pub(super) enum Judgement<'a> {
    /// It has the end of a sentence that says that the policy denies it.
    Denied(Decided, &'static str),
    Open(Authorized<'a>),
}

impl<'a> Judgement<'a> {
    pub fn permitted(self, call: &Call<'_>) -> Result<Authorized<'a>> {
        match self {
            Self::Denied(_, how) => {
                Err(call.refusal(Reason::Denied, format_args!("{}{how}", Objection::Denied)))
            }
            Self::Open(authorized) => Ok(authorized),
        }
    }
}

/// A request that the policy allows, or asks about.
pub(super) struct Authorized<'a> {
    pub resolved: Resolved,
    pub decided: Decided,
    /// As the server is to get them.
    pub params: RawObject<'a>,
    /// The JSON that a condition has as `args`, and that a person approves.
    pub args: Option<String>,
    pub skill: SkillChecks,
    /// The last version of its caller's rights by which it was not denied.
    pub(super) rights: Mutex<RightsVersion>,
}

impl Resolved {
    pub async fn authorize<'a>(
        self,
        call: &'a Call<'a>,
        record: &mut Record<'_>,
    ) -> Result<Authorized<'a>> {
        let authorized = self.judge(call, record).await?.permitted(call)?;
        let (part, servers) = (&authorized.resolved.part, &call.pipeline.servers);
        if let Status::Failed(_) = part.state.status {
            // A person's own connection does not depend on the one that is listed.
            let upstream = &servers.get(part.id).upstream;
            let owner = upstream.owner(call.request.caller, call.request.session);
            if part.state.offer.is_none() || upstream.takes_first_connection(&owner) {
                return Err(upstream.unavailable());
            }
        }
        if call.subject != Subject::Task && !call.request.is_renewal {
            servers.count_request(call.request.caller, part.name()).await?.map_err(
                |retry_after| {
                    let why = format!(
                        "the rate limit is reached; try again in {} ms",
                        retry_after.as_millis()
                    );
                    call.refusal(Reason::RateLimited { retry_after }, why)
                },
            )?;
        }
        Ok(authorized)
    }

    /// Makes every check that changes nothing.
    pub async fn judge<'a>(
        self,
        call: &'a Call<'a>,
        record: &mut Record<'_>,
    ) -> Result<Judgement<'a>> {
        let (rights, caller) = (call.rights_version(), call.caller());
        if is_revoked(caller.as_ref()) {
            return Err(call.refusal(Reason::Denied, "the caller's key has been taken away"));
        }
        let mut facts = Facts::of_caller(caller.as_ref());
        let matched = self.matched_rules(call, &self.part, &mut facts);
        let whatever_the_arguments = matched.decide(&mut facts);
        if whatever_the_arguments.decision == Decision::Deny {
            return Ok(Judgement::Denied(whatever_the_arguments, ""));
        }
        self.check_withheld(call)?;
        let mut skill = SkillChecks::default();
        if call.subject == Subject::Resource && call.request.method != method::COMPLETE {
            view::check(&self.part, &self.own)?;
            skill = skill::checks(call, &self.part, &self.own, &mut facts)?;
        }

        let (params, args) = self.prepare(call, record).await?;
        let decided = match args.as_ref().filter(|_| matched.reads_args()) {
            Some(args) => decide_with(call, &self.part, matched, facts, args).await,
            None => whatever_the_arguments,
        };
        let decided = match (decided.decision, &decided.by, skill.decided.take()) {
            (Decision::Deny, DecidedBy::Rule(_, Some(_)), _) => {
                return Ok(Judgement::Denied(
                    decided,
                    ", since a rule cannot be checked against these arguments",
                ));
            }
            (Decision::Deny, ..) => return Ok(Judgement::Denied(decided, " with these arguments")),
            (decision, _, Some(of_skill)) if of_skill.decision >= decision => of_skill,
            _ => decided,
        };
        let rights = Mutex::new(rights);
        Ok(Judgement::Open(Authorized { resolved: self, decided, params, args, skill, rights }))
    }

    /// The rules of `part`, which may be newer than its own, for what the request acts on.
    fn matched_rules(&self, call: &Call<'_>, part: &Part, facts: &mut Facts) -> Arc<MatchedRules> {
        let (rules, own) = (&part.rules, &*self.own);
        // A method can do whatever a tool can, so it is judged as a tool of that name.
        let as_a_tool = || rules.of_name(part.name(), own).or(Decision::Ask, DecidedBy::Nothing);
        match &self.found {
            Found::Tool(tool) if Arc::ptr_eq(rules, &self.part.rules) => tool.matched.clone(),
            Found::Tool(tool) => present_rules(part, tool),
            Found::UnlistedTool => as_a_tool().at_least(part.config.floor(own, false)).into(),
            Found::Method => as_a_tool().into(),
            Found::Prompt(prompt) => {
                let matching = rules.matching(Topic::Prompt, part.name(), own, &prompt.name);
                rules.matched_rules(Topic::Prompt, &matching).into()
            }
            // The rules for its skill decide in the default's place.
            Found::Resource if skill::is_for_a_skill(call) => {
                rules.of_resource(part.name(), own).without_default().into()
            }
            Found::Resource => part.rules_of_resource(own, facts).into(),
            // Whoever has lost the right to a tool can still cancel its task.
            Found::Task => {
                (call.request.task.filter(|_| call.request.method != method::CANCEL_TASK))
                    .map(|task| present_rules(part, &task.tool))
                    .filter(|matched| matched.denies(facts))
                    .unwrap_or_else(|| MatchedRules::new(Vec::new(), None).into())
            }
        }
    }

    /// Refuses what a pin or the scan objects to, and what a misspelt guard seems to be meant for.
    fn check_withheld(&self, call: &Call<'_>) -> Result<()> {
        let topic = match (self.objection(), call.subject) {
            (Some(objection), Subject::Tool) => {
                return Err(call.refusal(objection.reason(), objection));
            }
            (Some(objection), _) => {
                return Err(Withheld::new(
                    self.part.name(),
                    Kind::Prompt,
                    Some(&self.own),
                    objection.clone(),
                )
                .refusal());
            }
            (None, Subject::Tool | Subject::Method) => Topic::Tool,
            (None, Subject::Prompt) => Topic::Prompt,
            (None, Subject::Resource) => Topic::Resource,
            (None, Subject::Task) => return Ok(()),
        };
        match call.catalog().misspelt_guard(&self.part, topic, &self.own) {
            Some(fault) => Err(call.refusal(Reason::Misspelt, fault)),
            None => Ok(()),
        }
    }

    /// The parameters as the server is to get them, and the `args` of a condition.
    async fn prepare<'a>(
        &self,
        call: &'a Call<'a>,
        record: &mut Record<'_>,
    ) -> Result<(RawObject<'a>, Option<String>)> {
        let mut params = call.params.clone().unwrap_or_default();
        check_reading(call.request, &params)?;
        if call.params.is_none() {
            return Err(HostError::InvalidArguments("The parameters must be a JSON object".into()));
        }
        params.edit("_meta", |meta| meta.remove(&OWN_META));
        if params.get("_meta") == Some("{}") {
            params.remove(&["_meta"]);
        }
        let (own, is_completion) = (&self.own, call.request.method == method::COMPLETE);
        let written = call.param("arguments").unwrap_or("{}");
        let args = match &self.found {
            Found::Tool(tool) => {
                let text = match self.part.config.overrides.get(own) {
                    Some(change) => with_fixed_arguments(written, &change.arguments)?,
                    None => written.to_owned(),
                };
                let arguments = if are_plainly_valid(&tool.definition, &text) {
                    text
                } else {
                    let (tool, name) = (tool.definition.clone(), call.name.clone());
                    let server = call.pipeline.servers.get(self.part.id);
                    server.check(false, move || check_arguments(&tool, &name, text)).await?
                };
                params.set("name", json::text(own));
                if params.get("arguments") != Some(&arguments) {
                    params.set("arguments", &arguments);
                }
                if arguments != written {
                    record.arguments = Some(arguments.clone().into());
                }
                Some(arguments)
            }
            Found::UnlistedTool => read_arguments(written).map(|_| Some(written.to_owned()))?,
            Found::Prompt(_) if is_completion => {
                params.edit("ref", |it| it.set("name", json!(own)));
                None
            }
            Found::Prompt(_) => {
                params.set("name", json!(own));
                Some(if written == "null" { "{}" } else { written }.to_owned())
            }
            Found::Resource => {
                let real =
                    self.part.real_uri(own).or_else(|| (*own != call.name).then(|| own.clone()));
                match real {
                    Some(real) if is_completion => {
                        params.edit("ref", |it| it.set("uri", json!(real)))
                    }
                    Some(real) => params.set("uri", json!(real)),
                    None => {}
                }
                (!is_completion).then(|| json!({ "uri": own }).to_string())
            }
            Found::Method => {
                read_arguments(call.request.params)?;
                record.arguments = Some(params.to_string().into());
                Some(params.to_string())
            }
            Found::Task => None,
        };
        let hides_anything =
            call.shared().exit.has_secrets() || self.part.rules.policy.redacts_results;
        // A URI that was listed with a secret hidden is sent as its server knows it.
        if let Some(args) = &args
            && hides_anything
            && call.subject != Subject::Resource
        {
            check_for_marker(args)?;
        }
        Ok((params, args))
    }
}

/// What the rules of `part` say of a tool that an earlier part has had.
fn present_rules(part: &Part, tool: &Target<mcplane_core::types::Tool>) -> Arc<MatchedRules> {
    let (rules, item) = (&part.rules, &tool.definition.item);
    let matching =
        rules.matching_tool(part.name(), &item.name, part.config.new_name(&item.name), &tool.name);
    rules_of_tool(rules, &matching, &part.config, item, part.pin.is_some()).into()
}

/// A condition that may loop over the arguments or look at files gets a thread.
async fn decide_with(
    call: &Call<'_>,
    part: &Part,
    matched: Arc<MatchedRules>,
    facts: Facts,
    args: &str,
) -> Decided {
    let (server, args) = (call.pipeline.servers.get(part.id), args.to_owned());
    let is_quick = args.len() <= SMALL && matched.is_quick();
    // They have been read before. A number that would be rounded becomes a string, and so compares with no number.
    let decide = move || {
        let args = quote_inexact_numbers(&args);
        matched.decide(&mut facts.with_args(&serde_json::from_str(&args).unwrap_or_default()))
    };
    server.check(is_quick, decide).await
}

impl Authorized<'_> {
    /// Why it is sent, unless the user has to say.
    pub fn basis(&self) -> Option<Basis> {
        (self.decided.decision == Decision::Allow).then_some(match self.decided.by {
            DecidedBy::Rule(..)
            | DecidedBy::Default
            | DecidedBy::NotForCaller(_)
            | DecidedBy::Entry => Basis::Policy,
            DecidedBy::BuiltIn => Basis::Builtin,
            DecidedBy::Pinned => Basis::Pinned,
            DecidedBy::HostAsks => Basis::HostAsks,
            DecidedBy::Nothing => Basis::Default,
        })
    }

    /// Whether nothing has changed that it was judged by.
    pub fn is_current(&self, call: &Call<'_>) -> bool {
        *lock(&self.rights) == call.rights_version()
            && Arc::ptr_eq(&self.resolved.part, &call.catalog().latest(&self.resolved.part))
    }

    /// Whether its caller still has the right to it, now that it has been sent. It costs next to nothing unless
    /// the rules or the caller's credentials have changed.
    pub async fn still_holds(&self, call: &Call<'_>) -> bool {
        let rights = call.rights_version();
        if *lock(&self.rights) == rights {
            return true;
        }
        let (caller, part) = (call.caller(), call.catalog().latest(&self.resolved.part));
        if is_revoked(caller.as_ref()) {
            return false;
        }
        let mut facts = Facts::of_caller(caller.as_ref());
        let matched = self.resolved.matched_rules(call, &part, &mut facts);
        let decided = match self.args.as_ref().filter(|_| matched.reads_args()) {
            Some(args) => Box::pin(decide_with(call, &part, matched, facts, args)).await,
            None => matched.decide(&mut facts),
        };
        // A server that has left the configuration finishes its calls, although its rules have left with it.
        let holds = part.is_gone || decided.decision != Decision::Deny;
        if holds {
            *lock(&self.rights) = rights;
        }
        holds
    }
}
