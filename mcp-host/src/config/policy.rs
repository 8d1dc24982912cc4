//! Which requests are let through, asked about or refused, and how often.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use mcplane_core::json::quote;

use super::{condition::Condition, document::Node};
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

    fn as_str(self) -> &'static str {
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
pub(crate) enum Target {
    /// Also a skill, or an extension's method.
    Tool,
    Resource,
    Prompt,
}

impl Target {
    const ALL: [Self; 3] = [Self::Tool, Self::Resource, Self::Prompt];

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
    pub(crate) target: Target,
    pub(crate) pattern: String,
    pub(crate) condition: Option<Arc<Condition>>,
    /// The file and the line that it is from.
    place: Option<String>,
}

impl Rule {
    fn new(target: Target, pattern: impl Into<String>) -> Self {
        Self { target, pattern: pattern.into(), condition: None, place: None }
    }

    /// Calls of the tools that `pattern` matches, as in [`Policy`].
    pub fn tool(pattern: impl Into<String>) -> Self {
        Self::new(Target::Tool, pattern)
    }

    /// Uses of the resources that `pattern` matches. It is `server/uri`, or a URI on any server.
    pub fn resource(pattern: impl Into<String>) -> Self {
        Self::new(Target::Resource, pattern)
    }

    /// Uses of the prompts that `pattern` matches, which is written as for a tool.
    pub fn prompt(pattern: impl Into<String>) -> Self {
        Self::new(Target::Prompt, pattern)
    }

    /// Narrows the rule to the requests for which `condition` is true. The condition is an
    /// expression in the Common Expression Language (CEL) over `args`, `caller` and `annotations`.
    /// If it cannot be evaluated, it counts as false in a rule that allows, and as true in any
    /// other rule.
    pub fn when(self, condition: &str) -> Result<Self, ConfigError> {
        self.when_in(condition, &std::env::current_dir().unwrap_or_default())
            .map_err(ConfigError::new)
    }

    fn when_in(self, condition: &str, project: &Path) -> Result<Self, String> {
        let both = self
            .condition
            .as_ref()
            .map(|earlier| format!("({}\n) && ({condition}\n)", earlier.text));
        let compiled = Condition::compile(both.as_deref().unwrap_or(condition), project);
        let compiled = compiled
            .map_err(|cause| format!("the condition {} is wrong: {cause}", quote(condition)))?;
        Ok(Self { condition: Some(Arc::new(compiled)), ..self })
    }

    fn read(node: &Node<'_>) -> Result<Self, ConfigError> {
        let place = Some(node.place());
        if !node.value.is_object() {
            let pattern = node.text().map_err(|_| {
                node.wrong("a pattern, or an object such as {\"tool\": …, \"when\": …}")
            })?;
            return Ok(Self { place, ..Self::tool(pattern) });
        }
        node.takes_only(&["tool", "resource", "prompt", "when"])?;
        let named: Vec<_> =
            Target::ALL.into_iter().filter_map(|it| Some((it, node.get(it.noun())?))).collect();
        let [(target, pattern)] = &named[..] else {
            return Err(node.wrong("given exactly one of `tool`, `resource` and `prompt`"));
        };
        for part in [pattern].into_iter().chain(&node.get("when")) {
            if part.text()?.split("${").skip(1).any(|it| it.starts_with(char::is_alphabetic)) {
                return Err(part.error("a rule cannot hold a variable such as `${HOME}`; write its value. The folder of `under` may be relative, or begin with `~/`"));
            }
        }
        let rule = Self { place, ..Self::new(*target, pattern.text()?) };
        match node.get("when") {
            Some(when) => rule
                .when_in(&when.text()?, &node.document.project())
                .map_err(|cause| when.error(cause)),
            None => Ok(rule),
        }
    }
}

/// Where it stands does not count.
impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other]
            .map(|it| (it.target, &it.pattern, it.condition.as_ref().map(|it| &it.text)));
        own == others
    }
}

/// As a person would look for it, such as `tool "git/push" when args.force (mcp.json:9)`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.target.noun(), self.pattern)?;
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
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rate {
    pub(crate) requests: u32,
    pub(crate) period: Duration,
    pub(crate) caller: String,
    pub(crate) server: String,
    pub(crate) is_per_caller: bool,
    pub(crate) is_per_server: bool,
}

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

    fn read(node: &Node<'_>) -> Result<Self, ConfigError> {
        node.takes_only(&[
            "requests",
            "seconds",
            "caller",
            "server",
            "acrossCallers",
            "acrossServers",
        ])?;
        let requests =
            node.value["requests"].as_u64().and_then(|it| it.try_into().ok()).filter(|it| *it > 0);
        let period = node.optional(&["seconds"], Node::seconds)?.filter(|it| !it.is_zero());
        let (requests, period) = requests
            .zip(period)
            .ok_or_else(|| node.wrong("given `requests` and `seconds`, each above 0"))?;
        let pattern = |key| node.optional(&[key], Node::text).map(|it| it.unwrap_or("*".into()));
        let is_apart = |key| node.optional(&[key], Node::flag).map(|it| it != Some(true));
        Ok(Self {
            requests,
            period,
            caller: pattern("caller")?,
            server: pattern("server")?,
            is_per_caller: is_apart("acrossCallers")?,
            is_per_server: is_apart("acrossServers")?,
        })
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
    /// If any rule allows a resource, this also decides for the resources that no rule matches. The
    /// same holds for prompts.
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

    /// Hides the configuration's secrets, and texts that are shaped like a credential, in every result.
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

    /// A misspelt key here would quietly let calls through, so none is ignored.
    pub(super) fn read(section: &Node<'_>) -> Result<Self, ConfigError> {
        let decision = |word: &str| Decision::ALL.into_iter().find(|it| it.as_str() == word);
        let mut policy = Self::new();
        for (key, node) in section.members()? {
            match key {
                _ if let Some(decision) = decision(key) => {
                    for item in node.numbered_items()? {
                        policy.rules.push((decision, Rule::read(&item)?));
                    }
                }
                "default" => {
                    let wrong = || node.wrong("\"allow\", \"ask\" or \"deny\"");
                    policy.otherwise = Some(decision(&node.text()?).ok_or_else(wrong)?);
                }
                "trustReadOnly" => policy.distrusts_read_only = !node.flag()?,
                "redactResults" => policy.redacts_results = node.flag()?,
                "rateLimits" => {
                    policy.rates =
                        node.numbered_items()?.iter().map(Rate::read).collect::<Result<_, _>>()?
                }
                _ => {
                    return Err(section.unknown_key(
                        key,
                        &[
                            "allow",
                            "ask",
                            "deny",
                            "default",
                            "trustReadOnly",
                            "redactResults",
                            "rateLimits",
                        ],
                    ));
                }
            }
        }
        Ok(policy)
    }
}
