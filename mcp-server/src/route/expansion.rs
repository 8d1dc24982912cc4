//! Traits that exist for their error messages, and the call that runs a plain `fn`.

use super::{IntoPromptResult, IntoResourceResult, IntoToolResult, Route};
use crate::{Context, Error, Result, context::FormField};

/// The type that a macro emits beside a function.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tool, resource or prompt",
    note = "`routes![]` takes functions that have `#[tool]`, `#[resource]` or `#[prompt]`"
)]
pub trait Routed {
    /// The function's route.
    fn route() -> Route;
}

/// The type of a parameter that the caller supplies.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument",
    label = "an owned parameter comes from the caller, as JSON",
    note = "add `#[derive(Deserialize, JsonSchema)]` to `{Self}`",
    note = "if it is the server's state, take `&{Self}`"
)]
pub trait Argument {}

#[diagnostic::do_not_recommend]
impl<T: serde::de::DeserializeOwned + schemars::JsonSchema> Argument for T {}

/// The type of a unit enum in a form.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a choice in a form yet",
    note = "write `#[derive(Form, Deserialize, JsonSchema)]` on an enum"
)]
pub trait ReadableChoice {}

#[diagnostic::do_not_recommend]
impl<T: Argument> ReadableChoice for T {}

/// Compiles only for an [`Argument`].
pub fn is_argument<T: Argument>() {}

/// Compiles only for a [`ReadableChoice`].
pub fn is_choice<T: ReadableChoice>() {}

/// Compiles only for a [`FormField`].
pub fn is_form_field<T: FormField>() {}

/// Checks what a tool returns. Its own type is opaque, so that a mistake is reported once.
pub fn tool_output(output: impl IntoToolResult) -> impl IntoToolResult {
    output
}

/// Checks what a resource returns.
pub fn resource_output(output: impl IntoResourceResult) -> impl IntoResourceResult {
    output
}

/// Checks what a prompt returns.
pub fn prompt_output(output: impl IntoPromptResult) -> impl IntoPromptResult {
    output
}

/// Gives a parameter called `Context` its value, and a clear error if it is another crate's.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not mcplane's `Context`",
    note = "a parameter whose type is called `Context` is filled in by the server; give your own \
            type another name with `use … as …`"
)]
pub trait FromContext {
    /// The context itself.
    fn from_context(context: Context) -> Self;
}

impl FromContext for Context {
    fn from_context(context: Context) -> Self {
        context
    }
}

/// Runs a plain `fn` on the blocking pool. If this is dropped before it starts, it never does.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    struct Unstarted(tokio::task::AbortHandle);

    impl Drop for Unstarted {
        fn drop(&mut self) {
            self.0.abort();
        }
    }

    let span = tracing::Span::current();
    let task = tokio::task::spawn_blocking(move || span.in_scope(work));
    let _unstarted = Unstarted(task.abort_handle());
    task.await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(error) => Error::internal(error),
    })
}
