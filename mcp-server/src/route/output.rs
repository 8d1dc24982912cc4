//! What handlers may return.

use std::borrow::Cow;

use mcplane_core::types::{
    CallToolResult, Content, JsonObject, PromptMessage, ReadResourceResult, ResourceContents, Role,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Error, Result, schema::shape};

/// A value that is sent as JSON: a tool's structured content with its schema, a resource, or a
/// method's result.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, prelude::*, testing};
///
/// #[derive(Serialize, JsonSchema)]
/// struct Weather {
///     celsius: i32,
/// }
///
/// /// Report the weather.
/// #[tool(read_only)]
/// async fn weather() -> Json<Weather> {
///     Json(Weather { celsius: 21 })
/// }
///
/// let server = Server::builder("sky", "1.0.0").mount(routes![weather]).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// assert!(client.list_tools().await?[0].output_schema.is_some());
/// let result = client.call_tool("weather", ()).await?;
/// assert_eq!(result.structured_content.unwrap()["celsius"], 21);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

/// What a tool may return: text, a number, a `bool`, `()`, [`Json`], a [`File`](crate::File), a [`Content`] such as an
/// image, a `Vec<Content>`, a whole [`CallToolResult`], or a `Result` of one of those.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, prelude::*, testing};
///
/// /// Draw the sales of this week.
/// #[tool(read_only)]
/// async fn chart() -> Vec<Content> {
///     let png = b"\x89PNG"; // The bytes of a real image go here.
///     vec![Content::text("Sales rose."), Content::image(png, "image/png")]
/// }
///
/// let server = Server::builder("shop", "1.0.0").mount(routes![chart]).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// let result = client.call_tool("chart", ()).await?;
/// assert!(matches!(&result.content[1], Content::Image(image) if image.mime_type == "image/png"));
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    label = "not a tool's result",
    note = "return text, a number, `bool`, `()`, `File`, `Content`, `Vec<Content>`, or a `Result` of those",
    note = "for your own types and for lists, derive `Serialize` and `JsonSchema` and return `Json<T>`",
    note = "that is `mcplane::Json`; to return `axum::Json`, turn on mcplane's `axum` feature"
)]
pub trait IntoToolResult {
    /// Makes the result.
    fn into_tool_result(self) -> Result<CallToolResult>;

    #[doc(hidden)]
    fn schema() -> Option<fn(schemars::SchemaGenerator) -> schemars::Schema> {
        None
    }
}

/// What a resource may return: text, bytes, [`Json`], a [`File`](crate::File), one or more [`ResourceContents`], or a whole
/// [`ReadResourceResult`]. Wrap it in an `Option` if the resource may not exist, and in a `Result`
/// if reading it may fail.
#[diagnostic::on_unimplemented(
    message = "a resource cannot return `{Self}`",
    label = "not a resource's contents",
    note = "return text, `Vec<u8>` or `Json<T>`, in an `Option` if it may not exist, and in a \
            `Result` if it may fail"
)]
pub trait IntoResourceResult {
    /// The media type, unless the definition names one.
    const MIME_TYPE: Option<&'static str> = None;

    /// Makes the contents; `None` is "not found". An empty URI stands for the one that was read.
    fn into_resource_result(self) -> Result<Option<ReadResourceResult>>;
}

/// What a prompt may return: text, a [`Message`], a `Vec<Message>`, or a `Result` of one of those.
/// Text becomes one message from the user.
#[diagnostic::on_unimplemented(
    message = "a prompt cannot return `{Self}`",
    label = "not a prompt's messages",
    note = "return text, a `Message`, `Vec<Message>`, or a `Result` of those"
)]
pub trait IntoPromptResult {
    /// Makes the messages.
    fn into_prompt_result(self) -> Result<Vec<Message>>;
}

/// What a method may return. It is the request's whole result, which is always a JSON object.
#[diagnostic::on_unimplemented(
    message = "a method cannot return `{Self}`",
    label = "not a JSON object",
    note = "return `Json<T>` of a struct that derives `Serialize`, or `()`, in a `Result` if it may fail"
)]
pub trait IntoMethodResult {
    /// Makes the result.
    fn into_method_result(self) -> Result<JsonObject>;
}

/// One message of a prompt.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, prelude::*, testing};
///
/// /// The house style.
/// #[resource("docs://style")]
/// async fn style() -> &'static str {
///     "Write short sentences."
/// }
///
/// /// Edit a text in the house style.
/// #[prompt]
/// async fn edit() -> Vec<Message> {
///     vec![Message::resource("docs://style"), Message::user("Edit my next text in this style.")]
/// }
///
/// let server = Server::builder("editor", "1.0.0").mount(routes![style, edit]).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// let prompt = client.get_prompt("edit", ()).await?;
/// let Content::Resource(embedded) = &prompt.messages[0].content else { panic!("no resource") };
/// assert_eq!(embedded.resource.text.as_deref(), Some("Write short sentences."));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Message(pub(crate) Body);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    Given(Box<PromptMessage>),
    Resource(String),
}

impl Message {
    /// Something that the user says.
    pub fn user(content: impl Into<Content>) -> Self {
        PromptMessage::new(Role::User, content).into()
    }

    /// Something that the model has said.
    pub fn assistant(content: impl Into<Content>) -> Self {
        PromptMessage::new(Role::Assistant, content).into()
    }

    /// The contents of a resource of this server, read as the prompt is fetched.
    pub fn resource(uri: impl Into<String>) -> Self {
        Self(Body::Resource(uri.into()))
    }
}

impl From<PromptMessage> for Message {
    fn from(message: PromptMessage) -> Self {
        Self(Body::Given(Box::new(message)))
    }
}

/// Implements a conversion for types that cannot fail at it.
macro_rules! convert {
    (tool: $($ty:ty),* => |$value:pat_param| $result:expr) => {$(
        #[diagnostic::do_not_recommend]
        impl IntoToolResult for $ty {
            fn into_tool_result(self) -> Result<CallToolResult> {
                let $value = self;
                Ok($result)
            }
        }
    )*};
    (resource $mime:expr; $($ty:ty),* => |$value:ident| $result:expr) => {$(
        #[diagnostic::do_not_recommend]
        impl IntoResourceResult for $ty {
            const MIME_TYPE: Option<&'static str> = $mime;

            fn into_resource_result(self) -> Result<Option<ReadResourceResult>> {
                let $value = self;
                Ok(Some($result))
            }
        }
    )*};
    (prompt: $($ty:ty),* => |$value:ident| $result:expr) => {$(
        #[diagnostic::do_not_recommend]
        impl IntoPromptResult for $ty {
            fn into_prompt_result(self) -> Result<Vec<Message>> {
                let $value = self;
                Ok($result)
            }
        }
    )*};
}

convert!(tool: CallToolResult => |result| result);
convert!(tool: () => |()| CallToolResult::new([]));
convert!(tool: Content => |block| CallToolResult::new([block]));
convert!(tool: Vec<Content> => |blocks| CallToolResult::new(blocks));
convert!(tool: String, &str, Cow<'_, str> => |text| CallToolResult::new([Content::text(text)]));
convert!(
    tool: bool, f32, f64, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize
    => |value| CallToolResult::new([Content::text(value.to_string())])
);

convert!(resource None; ReadResourceResult => |result| result);
convert!(resource None; ResourceContents => |part| ReadResourceResult::new([part]));
convert!(resource None; Vec<ResourceContents> => |parts| ReadResourceResult::new(parts));
convert!(
    resource Some("text/plain"); String, &str, Cow<'_, str>
    => |text| ReadResourceResult::new([ResourceContents::new("").text(text)])
);
convert!(
    resource Some("application/octet-stream"); Vec<u8>, &[u8]
    => |bytes| ReadResourceResult::new([ResourceContents::new("").with_bytes(bytes)])
);

convert!(prompt: Vec<Message> => |messages| messages);
convert!(prompt: Message => |message| vec![message]);
convert!(prompt: String, &str, Cow<'_, str> => |text| vec![Message::user(Content::text(text))]);

impl<T: Serialize + JsonSchema> IntoToolResult for Json<T> {
    fn into_tool_result(self) -> Result<CallToolResult> {
        let (text, value) = crate::response::text_and_value(&self.0)?;
        Ok(CallToolResult::new([Content::text(text)]).structured_content(value))
    }

    fn schema() -> Option<shape::Source> {
        Some(shape::source::<T>())
    }
}

impl<T: Serialize> IntoResourceResult for Json<T> {
    const MIME_TYPE: Option<&'static str> = Some("application/json");

    fn into_resource_result(self) -> Result<Option<ReadResourceResult>> {
        serde_json::to_string(&self.0).map_err(Error::internal)?.into_resource_result()
    }
}

impl<T: IntoResourceResult> IntoResourceResult for Option<T> {
    const MIME_TYPE: Option<&'static str> = T::MIME_TYPE;

    fn into_resource_result(self) -> Result<Option<ReadResourceResult>> {
        self.map_or(Ok(None), T::into_resource_result)
    }
}

impl<T: IntoToolResult, E: Into<Error>> IntoToolResult for Result<T, E> {
    fn into_tool_result(self) -> Result<CallToolResult> {
        self.map_err(Into::into)?.into_tool_result()
    }

    fn schema() -> Option<shape::Source> {
        T::schema()
    }
}

impl<T: IntoResourceResult, E: Into<Error>> IntoResourceResult for Result<T, E> {
    const MIME_TYPE: Option<&'static str> = T::MIME_TYPE;

    fn into_resource_result(self) -> Result<Option<ReadResourceResult>> {
        self.map_err(Into::into)?.into_resource_result()
    }
}

impl<T: IntoPromptResult, E: Into<Error>> IntoPromptResult for Result<T, E> {
    fn into_prompt_result(self) -> Result<Vec<Message>> {
        self.map_err(Into::into)?.into_prompt_result()
    }
}

#[diagnostic::do_not_recommend]
impl IntoMethodResult for () {
    fn into_method_result(self) -> Result<JsonObject> {
        Ok(JsonObject::new())
    }
}

#[diagnostic::do_not_recommend]
impl IntoMethodResult for JsonObject {
    fn into_method_result(self) -> Result<JsonObject> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> IntoMethodResult for Json<T> {
    fn into_method_result(self) -> Result<JsonObject> {
        crate::response::object(&self.0)
    }
}

impl<T: IntoMethodResult, E: Into<Error>> IntoMethodResult for Result<T, E> {
    fn into_method_result(self) -> Result<JsonObject> {
        self.map_err(Into::into)?.into_method_result()
    }
}
