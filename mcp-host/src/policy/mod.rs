//! Which requests are let through, asked about or refused, and how often.
//!
//! Nothing here knows a server's connection or reads a configuration.

mod condition;
mod flow;
mod limiter;
mod matched;
mod misspelt;
mod rules;

use std::{fmt, path::Path, sync::Arc, time::Duration};

use mcplane_core::json::quote;

use self::condition::Condition;
pub use self::flow::Flow;
pub(crate) use self::{
    condition::Facts,
    flow::Mark,
    limiter::{Count, Limiters},
    matched::{Decided, DecidedBy, MatchedRules},
    misspelt::{corrected_uri, seems_meant_for, server_and_name},
    rules::{Rules, WILDCARDS, forbids_uri, server_and_uri},
};
use crate::ConfigError;

/// What happens to a call. Stricter ones compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Decision {
    /// It is sent.
    Allow,
    /// It is sent if the user approves. With nobody to ask, it is refused.
    #[default]
    Ask,
    /// It is refused, and the model is not shown the tool.
    Deny,
}

impl Decision {
    pub(crate) const ALL: [Self; 3] = [Self::Allow, Self::Ask, Self::Deny];

    pub(crate) fn as_str(self) -> &'static str {
        ["allow", "ask", "deny"][self as usize]
    }
}

/// The word that a configuration has for it.
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What a rule is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    /// Also a skill, or an extension's method.
    Tool,
    Resource,
    Prompt,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Tool, Self::Resource, Self::Prompt];

    pub fn noun(self) -> &'static str {
        ["tool", "resource", "prompt"][self as usize]
    }
}

/// The requests that a rule of a [`Policy`] is about.
///
/// ```
/// use mcplane::host::{Decision, Policy, Rule};
///
/// let forced = Rule::tool("git/push").when("has(args.force) && args.force")?;
/// let policy =
///     Policy::new().rule(Decision::Deny, forced).rule(Decision::Ask, Rule::resource("hr/*"));
///
/// // A mistake in a condition is found at once.
/// assert!(Rule::tool("git/push").when("args.force &&").is_err());
/// # Ok::<_, mcplane::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Rule {
    pub(crate) topic: Topic,
    pub(crate) pattern: String,
    pub(crate) condition: Option<Arc<Condition>>,
    /// Present if it only marks tools for the flow rule, and decides nothing.
    pub(crate) mark: Option<Mark>,
    /// The file and the line that it is from.
    pub(crate) place: Option<String>,
}

impl Rule {
    pub(crate) fn new(topic: Topic, pattern: impl Into<String>) -> Self {
        Self { topic, pattern: pattern.into(), condition: None, mark: None, place: None }
    }

    /// Calls of the tools that `pattern` matches, as in [`Policy`].
    pub fn tool(pattern: impl Into<String>) -> Self {
        Self::new(Topic::Tool, pattern)
    }

    /// Uses of the resources that `pattern` matches. It is `server/uri`, or a URI on any server.
    pub fn resource(pattern: impl Into<String>) -> Self {
        Self::new(Topic::Resource, pattern)
    }

    /// Uses of the prompts that `pattern` matches, which is written as for a tool.
    pub fn prompt(pattern: impl Into<String>) -> Self {
        Self::new(Topic::Prompt, pattern)
    }

    pub(crate) fn reads_caller(&self) -> bool {
        self.condition.as_ref().is_some_and(|it| it.reads_caller())
    }

    /// Narrows the rule to the requests for which `condition` is true. The condition is an
    /// expression in the Common Expression Language (CEL) over `args`, `caller` and `annotations`.
    /// If it cannot be evaluated, it counts as false in a rule that allows, and as true in any
    /// other rule.
    pub fn when(self, condition: &str) -> Result<Self, ConfigError> {
        self.when_in(condition, &std::env::current_dir().unwrap_or_default())
            .map_err(ConfigError::new)
    }

    pub(crate) fn when_in(self, condition: &str, project: &Path) -> Result<Self, String> {
        let both = self
            .condition
            .as_ref()
            .map(|earlier| format!("({}\n) && ({condition}\n)", earlier.text));
        let compiled = Condition::compile(both.as_deref().unwrap_or(condition), project);
        let compiled = compiled
            .map_err(|cause| format!("the condition {} is wrong: {cause}", quote(condition)))?;
        Ok(Self { condition: Some(Arc::new(compiled)), ..self })
    }
}

/// Where it stands does not count.
impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other]
            .map(|it| (it.topic, it.mark, &it.pattern, it.condition.as_ref().map(|it| &it.text)));
        own == others
    }
}

/// As a person would look for it, such as `tool "git/push" when args.force (mcp.json:9)`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.topic.noun(), self.pattern)?;
        self.condition.iter().try_for_each(|it| write!(f, " when {}", it.text))?;
        self.place.iter().try_for_each(|place| write!(f, " ({place})"))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rule({self})")
    }
}

/// How many requests each caller may make of each server in a period, all at once or spread out.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use std::time::Duration;
///
/// use mcplane::host::{Host, Policy, Rate, ServerConfig};
/// # use mcplane::prelude::*;
/// # #[tool] async fn send() {}
/// # let mail = Server::builder("mail", "1.0.0").mount(routes![send]).build()?;
///
/// let hourly = Rate::new(1, Duration::from_secs(3600)).server("mail");
/// let host = Host::builder("app", "1.0.0")
///     .server(ServerConfig::in_process("mail", mail))
///     .policy(Policy::new().allow("mail/*").rate_limit(hourly))
///     .start()
///     .await?;
/// assert!(host.call_tool("mcp__mail__send", ()).await.is_ok());
/// assert!(host.call_tool("mcp__mail__send", ()).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rate {
    pub(crate) requests: u32,
    pub(crate) period: Duration,
    pub(crate) caller: String,
    pub(crate) server: String,
    pub(crate) is_per_caller: bool,
    pub(crate) is_per_server: bool,
    /// The file and the line that it is from.
    pub(crate) place: Option<String>,
}

/// Where it stands does not count.
impl PartialEq for Rate {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| {
            (it.requests, it.period, &it.caller, &it.server, it.is_per_caller, it.is_per_server)
        });
        own == others
    }
}

impl Eq for Rate {}

impl Rate {
    /// A limit for every caller and server.
    pub fn new(requests: u32, period: Duration) -> Self {
        Self {
            requests,
            period,
            caller: "*".into(),
            server: "*".into(),
            is_per_caller: true,
            is_per_server: true,
            place: None,
        }
    }

    /// Only for the callers whose subject `pattern` matches. `*` stands for any text.
    pub fn caller(self, pattern: impl Into<String>) -> Self {
        Self { caller: pattern.into(), ..self }
    }

    /// Only for the servers whose name `pattern` matches.
    pub fn server(self, pattern: impl Into<String>) -> Self {
        Self { server: pattern.into(), ..self }
    }

    /// Counts the requests of all those callers together.
    pub fn across_callers(self) -> Self {
        Self { is_per_caller: false, ..self }
    }

    /// Counts the requests to all those servers together.
    pub fn across_servers(self) -> Self {
        Self { is_per_server: false, ..self }
    }
}

/// Rules that allow a request, deny it, or have the user approve it. If several rules match, the
/// strictest applies, whatever their order.
///
/// ```
/// use mcplane::host::{Decision, Policy};
///
/// let policy = Policy::new().allow("files/*").ask("files/write_*").deny("delete_*");
/// assert_eq!(policy.decide("files", "read_text"), Some(Decision::Allow));
/// assert_eq!(policy.decide("files", "write_text"), Some(Decision::Ask));
/// assert_eq!(policy.decide("files", "delete_folder"), Some(Decision::Deny));
/// assert_eq!(policy.decide("mail", "send"), None);
/// ```
///
/// A pattern is `server/tool`, a tool's own name on any server, or the name that a model or gateway
/// shows, such as `mcp__files__read`. `*` stands for any text.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Policy {
    pub(crate) rules: Vec<(Decision, Rule)>,
    pub(crate) otherwise: Option<Decision>,
    pub(crate) rates: Vec<Rate>,
    pub(crate) distrusts_read_only: bool,
    pub(crate) redacts_results: bool,
    pub(crate) host_asks: bool,
}

impl Policy {
    /// No rules: every call is asked about, but those of pinned read-only tools.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule that has a condition, or is about resources or prompts.
    pub fn rule(mut self, decision: Decision, rule: Rule) -> Self {
        self.rules.push((decision, rule));
        self
    }

    /// Allows calls of the tools that `pattern` matches, without asking the user.
    pub fn allow(self, pattern: impl Into<String>) -> Self {
        self.rule(Decision::Allow, Rule::tool(pattern))
    }

    /// Has the user approve each call of the tools that `pattern` matches.
    pub fn ask(self, pattern: impl Into<String>) -> Self {
        self.rule(Decision::Ask, Rule::tool(pattern))
    }

    /// Refuses calls of the tools that `pattern` matches, and hides those tools from the model.
    pub fn deny(self, pattern: impl Into<String>) -> Self {
        self.rule(Decision::Deny, Rule::tool(pattern))
    }

    /// Sets the decision for the calls that no rule matches, including those of pinned read-only
    /// tools. A configuration file calls this `default`.
    ///
    /// [`Decision::Deny`] also covers resources, prompts and instructions. [`Decision::Ask`] covers resources
    /// only if some rule allows a resource, and the same holds for prompts.
    pub fn otherwise(mut self, decision: Decision) -> Self {
        self.otherwise = Some(decision);
        self
    }

    /// Lets through the calls of tools that no rule and no [default](Self::otherwise) covers. It is for
    /// a gateway whose caller is a host that asks its own user about each call.
    pub fn host_asks(self) -> Self {
        Self { host_asks: true, ..self }
    }

    /// Ignores a server's claim that a tool only reads. Without this, such a tool needs no approval
    /// once it is pinned.
    pub fn distrust_read_only(self) -> Self {
        Self { distrusts_read_only: true, ..self }
    }

    /// Hides the texts that are shaped like a credential in every result, as the configuration's own secrets
    /// always are.
    pub fn redact_results(self) -> Self {
        Self { redacts_results: true, ..self }
    }

    /// Refuses the requests beyond `rate`. Every limit that applies must have room.
    pub fn rate_limit(mut self, rate: Rate) -> Self {
        self.rates.push(rate);
        self
    }

    /// Adds the rules and settings of `other`, and its default if it sets one.
    pub fn merge(mut self, other: Self) -> Self {
        self.rules.extend(other.rules);
        self.rates.extend(other.rates);
        self.distrusts_read_only |= other.distrusts_read_only;
        self.redacts_results |= other.redacts_results;
        self.host_asks |= other.host_asks;
        Self { otherwise: other.otherwise.or(self.otherwise), ..self }
    }

    /// The patterns of the rules that ask or deny.
    pub(crate) fn guards(&self) -> impl Iterator<Item = &str> {
        let guards = self.rules.iter().filter(|(decision, _)| *decision != Decision::Allow);
        guards.map(|(_, rule)| &*rule.pattern)
    }
}
