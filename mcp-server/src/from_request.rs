//! The parameters whose values come from the request, and not from its arguments.

use crate::{Caller, Context, Error, Result};

/// A type that a handler can take with `#[from_request]`. The value is made before the handler runs,
/// and the caller neither sees nor sends it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, FromRequest, Request, middleware::Next, prelude::*, testing};
///
/// struct Tenant(String);
///
/// impl FromRequest for Tenant {
///     async fn from_request(ctx: &Context) -> Result<Self> {
///         let caller = Caller::from_request(ctx).await?;
///         let (_, domain) = caller.subject().split_once('@').ok_or("You belong to no company.")?;
///         Ok(Self(domain.to_owned()))
///     }
/// }
///
/// /// List my open invoices.
/// #[tool(read_only)]
/// async fn invoices(#[from_request] tenant: Tenant) -> String {
///     format!("{} has no open invoices.", tenant.0)
/// }
///
/// let log_in = async |mut request: Request, next: Next| {
///     request.insert(Caller::new("billing@example.com"));
///     next.run(request).await
/// };
/// let server = Server::builder("books", "1.0.0").mount(routes![invoices]).middleware(log_in);
/// let (client, _) = testing::connect(&server.build()?, Era::Modern).await;
/// assert_eq!(client.call::<String>("invoices", ()).await?, "example.com has no open invoices.");
/// # Ok(()) }
/// ```
///
/// [`Caller`] and `Option<Caller>` need no attribute.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be made from a request",
    note = "implement `mcplane::FromRequest` for `{Self}`",
    note = "a parameter whose type is called `Caller` is filled in by the server; to take a type of \
            your own as an argument, give it another name with `use … as …`"
)]
pub trait FromRequest: Sized {
    /// Makes the value. If this fails, the handler does not run and the caller gets the error.
    fn from_request(ctx: &Context) -> impl Future<Output = Result<Self>> + Send;
}

/// The caller of a request that must have one.
pub(crate) fn known_caller(ctx: &Context) -> Result<Caller> {
    let unknown = "This needs to know who is calling, and nobody is logged in on this connection.";
    ctx.caller().cloned().ok_or_else(|| Error::tool(unknown))
}

impl FromRequest for Caller {
    async fn from_request(ctx: &Context) -> Result<Self> {
        known_caller(ctx)
    }
}

impl FromRequest for Option<Caller> {
    async fn from_request(ctx: &Context) -> Result<Self> {
        Ok(ctx.caller().cloned())
    }
}
