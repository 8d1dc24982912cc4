//! The operators that must work otherwise on a caller's JSON than the library has them.
//!
//! To CEL, `"42" == 42` is simply false, which would let a caller past a rule by changing a type. Here it cannot
//! be evaluated. And JSON has one kind of number, so `9` must compute as `9.0` does. Each such operator is
//! replaced by a call of a function whose name no condition can write.

use std::{mem::discriminant, sync::Arc};

use cel::{
    Context, ExecutionError, ResolveResult, Value,
    common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators as written},
};

use super::{MATCHES, TYPES, pattern::Patterns};

type Operator = fn(Value, Value) -> ResolveResult;

const OPERATORS: [(&str, Operator); 8] = [
    ("@equals", |a, b| is_equal(&a, &b).map(Value::Bool)),
    ("@differs", |a, b| is_equal(&a, &b).map(|it| Value::Bool(!it))),
    ("@among", |a, b| is_in(&a, &b, Mixed::IsMeant)),
    ("@within", |a, b| is_in(&a, &b, Mixed::Fails)),
    ("@plus", |a, b| compute(a, b, |a, b| a + b)),
    ("@minus", |a, b| compute(a, b, |a, b| a - b)),
    ("@times", |a, b| compute(a, b, |a, b| a * b)),
    ("@over", |a, b| as_float(a) / as_float(b)),
];

/// Replaces those operators. The depth of `expression` has been checked.
pub(super) fn rewrite(expression: &mut IdedExpr) {
    let inner: Vec<&mut IdedExpr> = match &mut expression.expr {
        Expr::Call(call) => {
            if let Some(name) = replacement(call) {
                call.func_name = name.to_owned();
                call.args.splice(..0, call.target.take().map(|target| *target));
            }
            call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
        }
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Comprehension(it) => vec![&mut it.iter_range, &mut it.loop_step],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(it) => vec![&mut it.key, &mut it.value],
                EntryExpr::StructField(it) => vec![&mut it.value],
            });
            entries.collect()
        }
        _ => Vec::new(),
    };
    inner.into_iter().for_each(rewrite);
}

fn replacement(call: &CallExpr) -> Option<&'static str> {
    if call.func_name == MATCHES {
        return Some("@matches");
    }
    let [left, right] = &call.args[..] else { return None };
    // To ask whether something is null, or of a type, is to expect another type. `@` marks a macro's own variable.
    let is_exempt = |operand: &IdedExpr| match &operand.expr {
        Expr::Literal(LiteralValue::Null) => true,
        Expr::Call(call) => call.func_name == "type",
        Expr::Ident(name) => name.starts_with('@') || TYPES.contains(&&**name),
        _ => false,
    };
    match &*call.func_name {
        _ if is_exempt(left) || is_exempt(right) => None,
        written::EQUALS => Some("@equals"),
        written::NOT_EQUALS => Some("@differs"),
        written::IN if matches!(right.expr, Expr::List(_)) => Some("@among"),
        written::IN => Some("@within"),
        written::ADD => Some("@plus"),
        written::SUBSTRACT => Some("@minus"),
        written::MULTIPLY => Some("@times"),
        written::DIVIDE if is_from_json(left) || is_from_json(right) => Some("@over"),
        _ => None,
    }
}

/// Whether a number would be a double by CEL's mapping of JSON.
fn is_from_json(operand: &IdedExpr) -> bool {
    match &operand.expr {
        Expr::Ident(_) | Expr::Select(_) => true,
        Expr::Call(call) => {
            !call.func_name.starts_with(char::is_alphabetic) && call.args.iter().any(is_from_json)
        }
        _ => false,
    }
}

pub(super) fn add_to(context: &mut Context<'_, '_>, patterns: Arc<Patterns>) {
    for (name, operator) in OPERATORS {
        context
            .add_function(name, move |a: Value, b: Value| operator(a, b))
            .expect("its name is new");
    }
    let matches = move |text: Arc<String>, pattern: Arc<String>| {
        let outcome = patterns.is_match(&pattern, &text);
        outcome.map_err(|cause| ExecutionError::function_error(MATCHES, cause))
    };
    context.add_function("@matches", matches).expect("its name is new");
}

fn is_number(value: &Value) -> bool {
    matches!(value, Value::Int(_) | Value::UInt(_) | Value::Float(_))
}

fn as_float(value: Value) -> Value {
    match value {
        Value::Int(number) => Value::Float(number as f64),
        Value::UInt(number) => Value::Float(number as f64),
        other => other,
    }
}

/// Integers stay exact for as long as both are of one kind.
fn compute(left: Value, right: Value, operator: Operator) -> ResolveResult {
    if is_number(&left) && is_number(&right) && discriminant(&left) != discriminant(&right) {
        return operator(as_float(left), as_float(right));
    }
    operator(left, right)
}

fn is_equal(left: &Value, right: &Value) -> Result<bool, ExecutionError> {
    let all_equal = |mut pairs: &mut dyn Iterator<Item = (&Value, &Value)>| {
        (&mut pairs).try_fold(true, |all, (left, right)| Ok(is_equal(left, right)? && all))
    };
    match (left, right) {
        (Value::List(left), Value::List(right)) if left.len() == right.len() => {
            all_equal(&mut left.iter().zip(right.iter()))
        }
        (Value::Map(own), Value::Map(other)) => {
            let mut pairs = own.map.iter().filter_map(|(key, it)| Some((it, other.map.get(key)?)));
            Ok(all_equal(&mut pairs)? && left == right)
        }
        _ if discriminant(left) == discriminant(right) || (is_number(left) && is_number(right)) => {
            Ok(left == right)
        }
        _ => {
            let cause = format!("it compares a {} with a {}", left.type_of(), right.type_of());
            Err(ExecutionError::function_error("==", cause))
        }
    }
}

/// What it means that a list has items of several types.
#[derive(PartialEq)]
enum Mixed {
    /// The rule's author has written them, as in `[42, '42']`.
    IsMeant,
    Fails,
}

fn is_in(wanted: &Value, holder: &Value, mixed: Mixed) -> ResolveResult {
    let keys: Vec<_>;
    let items = match holder {
        Value::List(items) => &items[..],
        Value::Map(map) => {
            keys = map.map.keys().map(Value::from).collect();
            &keys
        }
        other => {
            let cause = format!("a {} has no items", other.type_of());
            return Err(ExecutionError::function_error("in", cause));
        }
    };
    let (mut failure, mut has_its_type) = (None, false);
    for item in items {
        match is_equal(wanted, item) {
            Ok(true) => return Ok(Value::Bool(true)),
            Ok(false) => has_its_type = true,
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if mixed == Mixed::Fails || !has_its_type => Err(error),
        _ => Ok(Value::Bool(false)),
    }
}
