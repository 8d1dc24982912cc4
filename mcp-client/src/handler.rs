//! What a client does when its server asks or tells it something.

use mcplane_core::{
    Revision, method,
    types::{
        ClientCapabilities, CreateMessageParams, CreateMessageResult, ElicitAction, ElicitParams,
        ElicitResult, InputRequest, ListRootsResult, LogMessage, Root, RpcError,
    },
    wire,
};
use mcplane_runtime::task::BoxFuture;
use serde_json::{Value, json};

/// Answers a server's questions, in every era alike. Implement the methods for what
/// [`capabilities`](Self::capabilities) declares.
///
/// Several questions may be open at once. A method's future is dropped if its question is withdrawn.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::client::{Client, Handler};
/// use mcplane::protocol::{ClientCapabilities, ElicitParams, ElicitResult, JsonObject, RpcError};
/// # use mcplane::prelude::*;
/// # #[derive(Form)] struct Address { city: String }
/// # #[tool] async fn ship(ctx: Context) -> Result<String> {
/// #     let address = ctx.elicit::<Address>("Where to?").await?.accepted().unwrap();
/// #     Ok(format!("Shipped to {}.", address.city))
/// # }
/// # let (transport, theirs) = mcplane::transport::Memory::pair();
/// # tokio::spawn(Server::builder("post", "1.0.0").mount(routes![ship]).build()?.serve(theirs));
///
/// /// Fills in a form that asks for a city, and declines any other.
/// struct Profile;
///
/// impl Handler for Profile {
///     fn capabilities(&self) -> ClientCapabilities {
///         ClientCapabilities::new().with_forms()
///     }
///
///     async fn elicit(&self, form: ElicitParams) -> Result<ElicitResult, RpcError> {
///         if !form.fields().any(|(name, _schema)| name == "city") {
///             return Ok(ElicitResult::decline());
///         }
///         let fields = JsonObject::from_iter([("city".into(), "Oslo".into())]);
///         Ok(ElicitResult::accept().content(fields))
///     }
/// }
///
/// let client = Client::builder("app", "1.0.0").handler(Profile).connect(transport).await?;
/// assert_eq!(client.call::<String>("ship", ()).await?, "Shipped to Oslo.");
/// # Ok(()) }
/// ```
pub trait Handler: Send + Sync + 'static {
    /// What the server may ask, such as `ClientCapabilities::new().with_forms()`.
    fn capabilities(&self) -> ClientCapabilities;

    /// Puts a question to the user. A form with no fields is a confirmation. Fields that an accepted
    /// form leaves out get their defaults.
    fn elicit(
        &self,
        params: ElicitParams,
    ) -> impl Future<Output = Result<ElicitResult, RpcError>> + Send {
        drop(params);
        async { Err(RpcError::method_not_found(method::ELICIT)) }
    }

    /// Gets a completion from a model for the server. Let the user refuse the request, and report a
    /// refusal as an error with the code -1.
    fn sample(
        &self,
        params: CreateMessageParams,
    ) -> impl Future<Output = Result<CreateMessageResult, RpcError>> + Send {
        drop(params);
        async { Err(RpcError::method_not_found(method::CREATE_MESSAGE)) }
    }

    /// Names the folders in which the server should work.
    fn roots(&self) -> impl Future<Output = Result<Vec<Root>, RpcError>> + Send {
        async { Err(RpcError::method_not_found(method::LIST_ROOTS)) }
    }

    /// Takes a log from the server. It must not block.
    fn log(&self, message: LogMessage) {
        tracing::debug!(level = ?message.level, data = %mcplane_core::json::visible(&message.data.to_string()), "the server logs");
    }

    /// Takes a notification that mcplane does not know, with its parameters as JSON text. It must
    /// not block.
    fn notification(&self, method: &str, params: &str) {
        let _ = (method, params);
    }
}

/// The handler of a client that cannot be asked anything.
pub(crate) struct Mute;

impl Handler for Mute {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new()
    }
}

/// [`Handler`] in the form that a client can hold.
pub(crate) trait Answerer: Send + Sync {
    fn capabilities(&self) -> ClientCapabilities;
    fn answer(
        &self,
        request: InputRequest,
        revision: Revision,
    ) -> BoxFuture<'_, Result<Value, RpcError>>;
    fn log(&self, message: LogMessage);
    fn notification(&self, method: &str, params: &str);
}

impl<H: Handler> Answerer for H {
    fn capabilities(&self) -> ClientCapabilities {
        Handler::capabilities(self)
    }

    fn answer(
        &self,
        request: InputRequest,
        revision: Revision,
    ) -> BoxFuture<'_, Result<Value, RpcError>> {
        let can = Handler::capabilities(self);
        Box::pin(async move {
            match request {
                InputRequest::Elicit(params) if params.is_url() && can.has_urls() => {
                    Ok(json!(ElicitResult::new(self.elicit(*params).await?.action)))
                }
                InputRequest::Elicit(params) if !params.is_url() && can.has_forms() => {
                    let mut fields = params.defaults();
                    let mut result = self.elicit(*params).await?;
                    fields.extend(result.content.take().unwrap_or_default());
                    result.content = (result.action == ElicitAction::Accept).then_some(fields);
                    Ok(json!(result))
                }
                InputRequest::Sample(params) if can.sampling.is_some() => {
                    let mut result = self.sample(*params).await?;
                    wire::sampling_result(&mut result, revision);
                    Ok(json!(result))
                }
                InputRequest::Roots(_) if can.roots.is_some() => {
                    Ok(json!(ListRootsResult::new(self.roots().await?)))
                }
                InputRequest::Elicit(_) if can.elicitation.is_some() => {
                    Err(RpcError::invalid_params("This mode of elicitation was not declared"))
                }
                undeclared => Err(RpcError::method_not_found(undeclared.method())),
            }
        })
    }

    fn log(&self, message: LogMessage) {
        Handler::log(self, message);
    }

    fn notification(&self, method: &str, params: &str) {
        Handler::notification(self, method, params);
    }
}
