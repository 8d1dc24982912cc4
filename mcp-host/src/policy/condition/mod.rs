//! The condition of a rule: an expression in CEL, the Common Expression Language.

mod operators;
mod pattern;
mod under;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use cel::{
    Context, Deadline, Env, ExecutionError, RuntimeOptions,
    common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue},
};
use mcplane_core::{json::quote, suggest::nearest};
use mcplane_server::Caller;
use serde_json::{Value, json};

use self::pattern::Patterns;
use crate::names::is_slip_for;

const LONGEST: usize = 4096;
const DEEPEST: usize = 48;
/// The parser recurses before the depth can be checked, further than an ordinary thread has room for.
const PARSER_STACK: usize = 128 << 20;
/// How many items all the loops of one evaluation may visit, and for how long.
const MOST_STEPS: u64 = 100_000;
const MOST_TIME: Duration = Duration::from_millis(500);

const VARIABLES: [&str; 3] = ["args", "caller", "annotations"];
const CALLER_FIELDS: [&str; 3] = ["subject", "scopes", "claims"];
const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
const TYPES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const UNDER: &str = "under";
const MATCHES: &str = "matches";
/// The functions that a misspelt one is compared with.
const USUAL_FUNCTIONS: [&str; 7] =
    [UNDER, MATCHES, "startsWith", "endsWith", "contains", "size", "lowerAscii"];
/// These, like the operators, read their operands once and touch no file.
const QUICK_FUNCTIONS: [&str; 5] = ["startsWith", "endsWith", "contains", "size", "lowerAscii"];

static LANGUAGE: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut language = Env::stdlib();
    language.add_extension(cel::extensions::strings).expect("its functions are new");
    language.set_options(RuntimeOptions::default().with_max_iterations(MOST_STEPS));
    Arc::new(language)
});

pub(crate) struct Condition {
    pub text: String,
    expression: IdedExpr,
    /// Where a relative folder of `under` starts.
    project: PathBuf,
    uses: Uses,
}

/// What an expression refers to.
#[derive(Default)]
struct Uses {
    /// Each of [`VARIABLES`].
    variables: [bool; 3],
    /// The names of members.
    fields: Vec<String>,
    /// Those that it takes from `args` itself.
    arguments: Vec<String>,
    /// The texts that it compares with a caller's subject or scopes.
    texts_for_callers: Vec<String>,
    patterns: Arc<Patterns>,
    /// Whether it has a loop, or calls a function that is not among [`QUICK_FUNCTIONS`].
    may_be_slow: bool,
}

/// What is known of a request. What is absent is not known yet, as the arguments are in a list.
#[derive(Default)]
pub(crate) struct Facts {
    caller: Option<CallerFact>,
    args: Option<cel::Value>,
    /// The names of all members in the arguments.
    names: Vec<String>,
    /// What the conditions that do not look at the tool have come to, since a list asks for each tool.
    known: HashMap<String, Outcome>,
}

/// The value of `caller`. It is made when a condition first reads it, since most requests meet none that does.
#[derive(Clone)]
struct CallerFact {
    caller: Option<Caller>,
    value: OnceLock<cel::Value>,
}

impl CallerFact {
    fn value(&self) -> &cel::Value {
        self.value.get_or_init(|| {
            let it = self.caller.clone().unwrap_or_else(|| Caller::new(""));
            let it =
                json!({ "subject": it.subject(), "scopes": it.scopes(), "claims": it.claims() });
            converted(&it, &mut Vec::new())
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Is(bool),
    /// It depends on what is not known yet.
    Open,
    /// It cannot be evaluated. The cause may hold a part of the arguments.
    Failed(String),
}

/// `value` for CEL. It has been parsed, so its depth is bounded.
fn converted(value: &Value, names: &mut Vec<String>) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(it) => (*it).into(),
        Value::Number(it) => {
            let integer = it.as_i64().map(cel::Value::Int).or(it.as_u64().map(cel::Value::UInt));
            integer.unwrap_or(cel::Value::Float(it.as_f64().unwrap_or(f64::NAN)))
        }
        Value::String(it) => it.clone().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(|it| converted(it, names))).into(),
        Value::Object(members) => {
            names.extend(members.keys().cloned());
            HashMap::<_, _>::from_iter(
                members.iter().map(|(name, it)| (name.clone(), converted(it, names))),
            )
            .into()
        }
    }
}

impl Facts {
    /// With no caller, the subject is empty and there are no scopes or claims.
    pub fn of_caller(caller: Option<&Caller>) -> Self {
        let caller = CallerFact { caller: caller.cloned(), value: OnceLock::new() };
        Self { caller: Some(caller), ..Self::default() }
    }

    pub fn without_args(&self) -> Self {
        Self { caller: self.caller.clone(), ..Self::default() }
    }

    /// The facts of a request about the resource `uri`.
    pub fn with_uri(&self, uri: &str) -> Self {
        self.with_args(&json!({ "uri": uri }))
    }

    pub fn with_args(&self, args: &Value) -> Self {
        let mut names = Vec::new();
        Self {
            caller: self.caller.clone(),
            args: Some(converted(args, &mut names)),
            names,
            known: HashMap::new(),
        }
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let hint = nearest(name, known.into_iter()).map(|meant| format!("; did you mean `{meant}`?"));
    format!("there is no {what} {}{}", quote(name), hint.unwrap_or_default())
}

fn literal(expression: &IdedExpr) -> Option<String> {
    if let Expr::Literal(LiteralValue::String(text)) = &expression.expr {
        Some(text.inner().to_owned())
    } else {
        None
    }
}

/// Whether it calls a function such as `strings.quote`, whose first part only looks like a variable.
fn is_in_namespace(call: &CallExpr) -> bool {
    matches!(call.target.as_deref().map(|it| &it.expr), Some(Expr::Ident(namespace))
        if LANGUAGE.function(&format!("{namespace}.{}", call.func_name)).is_some())
}

fn is_name_or_scopes(expression: &IdedExpr) -> bool {
    let Expr::Select(select) = &expression.expr else { return false };
    matches!(&select.operand.expr, Expr::Ident(it) if it == "caller")
        && ["subject", "scopes"].contains(&&*select.field)
}

impl Uses {
    /// The library finds an unknown name only as it evaluates, when the rule would already be guarding.
    fn check<'a>(
        &mut self,
        expression: &'a IdedExpr,
        bound: &[&'a str],
        depth: usize,
    ) -> Result<(), String> {
        if depth > DEEPEST {
            return Err(format!("it nests more than {DEEPEST} deep"));
        }
        let mut bound = bound.to_vec();
        let entry = |entry: &'a EntryExpr| match entry {
            EntryExpr::MapEntry(it) => vec![&it.key, &it.value],
            EntryExpr::StructField(it) => vec![&it.value],
        };
        let inner: Vec<&IdedExpr> = match &expression.expr {
            Expr::Ident(name) if bound.contains(&&**name) || TYPES.contains(&&**name) => Vec::new(),
            Expr::Ident(name) => {
                let at = VARIABLES.iter().position(|it| it == name);
                self.variables[at.ok_or_else(|| unknown("variable", name, VARIABLES))?] = true;
                Vec::new()
            }
            Expr::Select(select) => {
                let is_of_caller = matches!(&select.operand.expr, Expr::Ident(it) if it == "caller" && !bound.contains(&"caller"));
                if is_of_caller && !CALLER_FIELDS.contains(&&*select.field) {
                    return Err(unknown("member of `caller` called", &select.field, CALLER_FIELDS));
                }
                self.note_member(&select.operand, &select.field)?;
                vec![&select.operand]
            }
            Expr::Call(call) => {
                self.check_call(call)?;
                let target = call.target.as_deref().filter(|_| !is_in_namespace(call));
                target.into_iter().chain(&call.args).collect()
            }
            Expr::Comprehension(it) => {
                self.may_be_slow = true;
                self.check(&it.iter_range, &bound, depth + 1)?;
                bound.extend(
                    [&*it.iter_var, &*it.accu_var].into_iter().chain(it.iter_var2.as_deref()),
                );
                vec![&it.accu_init, &it.loop_cond, &it.loop_step, &it.result]
            }
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Map(map) => map.entries.iter().flat_map(|it| entry(&it.expr)).collect(),
            Expr::Struct(it) => return Err(unknown("type", &it.type_name, [])),
            _ => Vec::new(),
        };
        inner.into_iter().try_for_each(|it| self.check(it, &bound, depth + 1))
    }

    fn note_member(&mut self, holder: &IdedExpr, name: &str) -> Result<(), String> {
        match &holder.expr {
            Expr::Ident(variable) if variable == "args" => self.arguments.push(name.to_owned()),
            Expr::Ident(variable) if variable == "annotations" && !HINTS.contains(&name) => {
                let is_meant = |hint: &&&str| {
                    is_slip_for(name, hint) || is_slip_for(&format!("{name}_hint"), hint)
                };
                if let Some(meant) = HINTS.iter().find(is_meant) {
                    return Err(
                        unknown("annotation", name, []) + &format!("; did you mean `{meant}`?")
                    );
                }
            }
            _ => {}
        }
        self.fields.push(name.to_owned());
        Ok(())
    }

    fn check_call(&mut self, call: &CallExpr) -> Result<(), String> {
        let operands = Vec::from_iter(call.target.as_deref().into_iter().chain(&call.args));
        self.may_be_slow |= call.func_name.starts_with(char::is_alphabetic)
            && !QUICK_FUNCTIONS.contains(&&*call.func_name);
        if ["_==_", "_!=_", "@in"].contains(&&*call.func_name)
            && operands.iter().any(|it| is_name_or_scopes(it))
        {
            for operand in &operands {
                match &operand.expr {
                    Expr::List(list) => {
                        self.texts_for_callers.extend(list.elements.iter().filter_map(literal))
                    }
                    _ => self.texts_for_callers.extend(literal(operand)),
                }
            }
        }
        match (&*call.func_name, &operands[..]) {
            ("_[_]", [holder, name]) | ("@in", [name, holder]) => {
                if let Some(name) = literal(name) {
                    self.note_member(holder, &name)?;
                }
            }
            (UNDER, [_, folder]) if call.target.is_none() => {
                literal(folder).map(|it| under::folder(&it, Path::new(""))).transpose()?;
            }
            (UNDER, _) => return Err("write `under(PATH, FOLDER)`".into()),
            (MATCHES, [_, pattern]) => {
                literal(pattern).map(|it| Arc::make_mut(&mut self.patterns).add(it)).transpose()?;
            }
            (MATCHES, _) => return Err("write `TEXT.matches(PATTERN)`".into()),
            (name, _)
                if name.starts_with(char::is_alphabetic)
                    && LANGUAGE.function(name).is_none()
                    && !is_in_namespace(call) =>
            {
                return Err(unknown("function", name, USUAL_FUNCTIONS));
            }
            _ => {}
        }
        Ok(())
    }
}

fn parse(text: &str) -> Result<(IdedExpr, Uses), String> {
    let program = LANGUAGE.compile(text).map_err(|errors| {
        let first =
            errors.errors.first().map(|it| format!("{:.200} (at character {})", it.msg, it.pos.1));
        first.unwrap_or_default()
    })?;
    let mut uses = Uses::default();
    uses.check(program.expression(), &[], 0)?;
    let mut expression = program.expression().clone();
    operators::rewrite(&mut expression);
    Ok((expression, uses))
}

impl Condition {
    pub fn compile(text: &str, project: &Path) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("it is longer than {LONGEST} bytes"));
        }
        // It would look like the text that callers send, and never be equal to it.
        if !unicode_normalization::is_nfc(text) {
            return Err("it has an accent as a character of its own; type the letter again, or write the accent as an escape such as \\u0301".into());
        }
        let (expression, uses) = std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK);
            let parsing =
                parser.spawn_scoped(scope, || parse(text)).map_err(|error| error.to_string())?;
            parsing.join().unwrap_or_else(|_| Err("it cannot be parsed".into()))
        })?;
        let condition =
            Self { text: text.to_owned(), expression, project: project.to_owned(), uses };
        // One that looks at nothing fails now if it ever does.
        match condition.evaluate(&mut Facts::default(), None) {
            Outcome::Failed(cause) if condition.uses.variables == [false; 3] => Err(cause),
            _ => Ok(condition),
        }
    }

    /// The members that it takes from `args`.
    pub fn arguments(&self) -> &[String] {
        &self.uses.arguments
    }

    pub fn texts_for_callers(&self) -> &[String] {
        &self.uses.texts_for_callers
    }

    pub fn is_quick(&self) -> bool {
        !self.uses.may_be_slow
    }

    pub fn reads_caller(&self) -> bool {
        self.uses.variables[1]
    }

    pub fn reads_args(&self) -> bool {
        self.uses.variables[0]
    }

    pub fn evaluate(&self, facts: &mut Facts, annotations: Option<&Value>) -> Outcome {
        if self.uses.variables[2] {
            return self.run(facts, annotations);
        }
        if let Some(outcome) = facts.known.get(&self.text) {
            return outcome.clone();
        }
        let outcome = self.run(facts, None);
        facts.known.insert(self.text.clone(), outcome.clone());
        outcome
    }

    /// A member of the arguments that some servers would take for one that the condition names. Go's
    /// decoder, for one, takes `Force` for `force`.
    fn lookalike<'a>(&self, facts: &'a Facts) -> Option<&'a String> {
        let fold = |name: &str| name.to_uppercase().to_lowercase();
        let is_alike = |name: &str, field: &str| {
            if name.is_ascii() && field.is_ascii() {
                name.eq_ignore_ascii_case(field)
            } else {
                fold(name) == fold(field)
            }
        };
        let fields = &self.uses.fields;
        let is_like =
            |name: &&String| !fields.contains(name) && fields.iter().any(|it| is_alike(name, it));
        facts.names.iter().filter(|_| self.reads_args()).find(is_like)
    }

    fn run(&self, facts: &Facts, annotations: Option<&Value>) -> Outcome {
        if let Some(name) = self.lookalike(facts) {
            return Outcome::Failed(format!(
                "the argument {} differs from one that it names only in case",
                quote(name)
            ));
        }
        if self.is_quick() {
            // Adding the functions takes far longer than such a condition does.
            static OPERATORS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
                let mut context = Context::with_env(LANGUAGE.clone());
                operators::add_to(&mut context, Arc::default());
                context
            });
            return self.resolve(OPERATORS.new_inner_scope(), facts, annotations);
        }
        let (deadline, project) = (Deadline::after(MOST_TIME), self.project.clone());
        let mut context = Context::with_env(LANGUAGE.clone());
        context.set_interrupt(&deadline);
        let under = move |path: Arc<String>, folder: Arc<String>| {
            under::folder(&folder, &project)
                .and_then(|folder| under::is_under(&path, &folder))
                .map_err(|cause| ExecutionError::function_error(UNDER, cause))
        };
        context.add_function(UNDER, under).expect("its name is new");
        operators::add_to(&mut context, self.uses.patterns.clone());
        self.resolve(context, facts, annotations)
    }

    fn resolve(
        &self,
        mut context: Context<'_, '_>,
        facts: &Facts,
        annotations: Option<&Value>,
    ) -> Outcome {
        let annotations = self.uses.variables[2]
            .then(|| converted(annotations.unwrap_or(&json!({})), &mut Vec::new()));
        let caller =
            facts.caller.as_ref().filter(|_| self.uses.variables[1]).map(CallerFact::value);
        let (values, mut is_open) = ([facts.args.as_ref(), caller, annotations.as_ref()], false);
        for (at, value) in values.into_iter().enumerate().filter(|(at, _)| self.uses.variables[*at])
        {
            if let Some(value) = value {
                context.add_variable_from_value(VARIABLES[at], value.clone());
            }
            is_open |= value.is_none();
        }
        // `&&` and `||` pass over an error on either side, so an answer holds whatever a missing variable is.
        match context.resolve(&self.expression) {
            Ok(cel::Value::Bool(answer)) => Outcome::Is(answer),
            _ if is_open => Outcome::Open,
            Ok(_) => Outcome::Failed("it is neither true nor false".into()),
            Err(error) => Outcome::Failed(format!("{:.300}", error.to_string())),
        }
    }
}
