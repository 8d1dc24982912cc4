//! One operation: its tool, and how a call of it becomes a request.

use std::sync::Arc;

use mcplane_core::{
    json::quote,
    types::{JsonObject, Tool, ToolAnnotations},
};
use mcplane_server::Error;
use reqwest::{Method, header::HeaderValue};
use serde_json::Value;

use crate::{
    body::{Body, BodyReader, Payload},
    document::members,
    endpoint::{Endpoint, Message, Received, Token},
    entry::{self, Entry},
    keys, media,
    parameter::{self, Declared, Input, PLACES, Parameter, Placed, Reserved},
    reply,
    schema::{Schemas, impossible_arguments},
};

/// What HTTP promises of a method. A POST may do anything, so it keeps the protocol's cautious defaults.
fn hints(method: &Method) -> ToolAnnotations {
    let mut hints = ToolAnnotations::default();
    hints.read_only_hint = Some(method.is_safe());
    if [Method::PUT, Method::PATCH, Method::DELETE].contains(method) {
        (hints.destructive_hint, hints.idempotent_hint) =
            (Some(true), Some(method.is_idempotent()));
    }
    hints
}

/// The method of an operation, its path, and any query that the document writes into that.
fn request_line<'a>(entry: &Entry<'a>) -> Result<(Method, &'a str, Option<&'a str>), String> {
    let method = Method::try_from(&*entry.method.to_uppercase()).map_err(|it| it.to_string())?;
    // A fragment only tells two operations with one path apart.
    let path = entry.path.split('#').next().unwrap_or_default();
    let (path, query) = path.split_once('?').map_or((path, None), |(path, it)| (path, Some(it)));
    let fault = if let Some(fault) = &entry.fault {
        fault
    } else if method == Method::TRACE || method == "TRACK" {
        "a TRACE would echo the credentials"
    } else if method == Method::CONNECT {
        "a CONNECT would open a tunnel"
    } else if !entry.node.last().is_object() {
        "it is not an object"
    } else if !path.starts_with('/') {
        "its path does not begin with `/`"
    } else if query.is_some_and(|it| it.contains('{')) {
        "its path has a variable after a `?`"
    } else if path.split('/').flat_map(parameter::variables).count() != path.matches('{').count() {
        "its path has a `{` with no `}`"
    } else {
        return Ok((method, path, query));
    };
    Err(fault.into())
}

/// Reads the parameters that become arguments. An optional one that cannot is left out, with a note.
fn parameters<'a>(
    declared: &[Declared<'a>],
    reserved: &Reserved,
    schemas: &mut Schemas<'a>,
    input: &mut Input,
) -> Result<Vec<Parameter>, String> {
    for it in declared.iter().filter(|it| it.is_required && reserved.is_lacking(it.place, it.name))
    {
        schemas
            .note(format!("it needs the credential {}, which is not configured", quote(it.name)));
    }
    let mut parameters = Vec::new();
    for place in PLACES {
        let own = || declared.iter().filter(|it| it.place == place);
        let is_taken = |name: &str| reserved.has(place, name) || own().any(|it| it.name == name);
        for &(mut declared) in own().filter(|it| !reserved.has(place, it.name)) {
            declared.is_required &= place == "path" || !reserved.replaces(declared.name);
            let name = quote(declared.name);
            match Parameter::read(place, declared, &is_taken, schemas, input) {
                Ok(parameter) => parameters.push(parameter),
                Err(cause) if declared.is_required => {
                    return Err(format!("its parameter {name} is required, and {cause}"));
                }
                Err(cause) => schemas.note(format!("its parameter {name} is left out: {cause}")),
            }
        }
    }
    Ok(parameters)
}

/// Takes the arguments that no value fits out of a tool's `schema`, and with them an optional body or query that needs
/// one. It fails if the operation cannot do without one.
fn leave_out_impossible_arguments(
    schema: &mut JsonObject,
    mut bodies: [(&str, &mut Option<Body>); 2],
    schemas: &mut Schemas<'_>,
) -> Result<(), String> {
    let mut left_out = Vec::new();
    for argument in impossible_arguments(schema) {
        let name = quote(&argument);
        let required = schema.get("required").and_then(Value::as_array);
        if required.is_some_and(|all| all.iter().any(|it| *it == argument)) {
            return Err(format!("it needs {name}, and no value fits that"));
        }
        let mut needing = bodies
            .iter_mut()
            .filter_map(|(noun, body)| Some((noun, body.take_if(|it| it.needs(&argument))?)));
        match needing.next() {
            Some((noun, body)) => {
                schemas.note(format!("it is sent with no {noun}, since no value fits {name}"));
                left_out.extend(body.arguments().into_iter().map(str::to_owned));
            }
            None => schemas.note(format!("its argument {name} is left out: no value fits it")),
        }
        left_out.push(argument);
    }
    if let Some(Value::Object(arguments)) = schema.get_mut("properties") {
        for name in left_out {
            arguments.shift_remove(&name);
        }
    }
    Ok(())
}

pub(crate) struct Operation {
    method: Method,
    path: String,
    /// A query that the document writes into the path.
    query: Option<String>,
    parameters: Vec<Parameter>,
    /// The whole query as one value, which OpenAPI 3.2 describes as it does a body.
    query_string: Option<Body>,
    body: Option<Body>,
    accept: HeaderValue,
    /// `None` if nothing says where the API is.
    endpoint: Option<Arc<Endpoint>>,
}

/// One call, ready to be sent.
pub(crate) struct Call<'a> {
    operation: &'a Operation,
    pub endpoint: &'a Endpoint,
    pub placed: Placed,
    payload: Payload,
}

impl Operation {
    /// Reads an operation, and makes its tool. What it leaves out of that is in the notes of `schemas`.
    pub fn read<'a>(
        entry: &Entry<'a>,
        (name, endpoint): (&str, Option<Arc<Endpoint>>),
        reserved: &Reserved,
        schemas: &mut Schemas<'a>,
    ) -> Result<(Tool, Self), String> {
        let (method, path, query) = request_line(entry)?;
        if let Some(cause) = keys::ignored(entry.node.last(), keys::OF_AN_OPERATION).next() {
            return Err(cause);
        }
        let document = schemas.document;
        schemas.begin();
        if entry.needs_certificate(document) {
            // A proxy at the base URL may add it.
            schemas.note("it needs a client certificate, which mcplane does not send");
        }
        let declared = entry.parameters(document, path, &mut schemas.notes)?;
        let mut input = Input::default();
        let parameters = parameters(&declared, reserved, schemas, &mut input)?;

        let mut reader = BodyReader { reserved, schemas, input: &mut input };
        let query_string = declared.iter().find(|it| it.place == "querystring");
        let mut query_string = query_string.map(|it| reader.query_string(it)).transpose()?;
        let mut body = match entry.node.get("requestBody") {
            node if node.is_null() && document.is_swagger => {
                reader.of_swagger(&declared, entry.own_or_documents("consumes", document))?
            }
            node => reader.request_body(&document.layers(node)?)?,
        };
        let replies = entry.reply_types(document);
        let replies = Vec::from_iter(replies.iter().map(String::as_str));
        let accept = entry::stated_accept(document, &declared)
            .unwrap_or_else(|| media::accept(&replies, body.as_ref().map(Body::media_type)));

        if members(entry.node.get("callbacks")).next().is_some() {
            schemas.note("its callbacks do not reach the caller");
        }

        let mut tool = Tool::named(name);
        let schema = &mut tool.input_schema;
        schema.insert("properties".into(), input.properties.into());
        if !input.required.is_empty() {
            schema.insert("required".into(), input.required.into());
        }
        schema.insert("additionalProperties".into(), false.into());
        schemas.finish(schema)?;
        leave_out_impossible_arguments(
            schema,
            [("body", &mut body), ("query", &mut query_string)],
            schemas,
        )?;
        tool.description = Some(entry.description(document));
        tool.annotations = Some(hints(&method));
        let (path, query) = (path.to_owned(), query.map(str::to_owned));
        Ok((tool, Self { method, path, query, parameters, query_string, body, accept, endpoint }))
    }

    /// Whether an argument becomes a part of its path.
    pub fn has_path_arguments(&self) -> bool {
        self.path.contains('{')
    }

    /// Puts each argument in its place.
    pub fn prepare(&self, arguments: &JsonObject) -> Result<Call<'_>, Error> {
        let endpoint = self.endpoint.as_deref().ok_or_else(|| {
            Error::tool(
                "The document does not say where the API is, and no base URL is configured.",
            )
        })?;
        let mut placed = parameter::place(&self.path, &self.parameters, arguments)
            .map_err(Error::invalid_arguments)?;
        placed.query.splice(..0, self.query.clone());
        if let Some(query_string) = &self.query_string {
            placed
                .query
                .extend(query_string.as_query(arguments).map_err(Error::invalid_arguments)?);
        }
        let payload = self.body.as_ref().map_or(Ok(Payload::Nothing), |body| body.write(arguments));
        let payload = payload.map_err(Error::invalid_arguments)?;
        Ok(Call { operation: self, endpoint, placed, payload })
    }
}

impl Call<'_> {
    pub async fn send(&self, token: Option<&Token>) -> Result<Received, Error> {
        let Self { operation, endpoint, placed, payload } = self;
        let url = endpoint.url(&placed.path, &placed.query);
        let message = Message { placed, payload, accept: &operation.accept, token };
        let received = endpoint.send(&operation.method, url, message, reply::LARGEST).await;
        received.map_err(|cause| Error::tool(format!("The request failed: {cause}.")))
    }

    /// The tool's result, as JSON text.
    pub fn result(&self, received: &Received, token: Option<&Token>) -> String {
        reply::result(self.endpoint, received, token, &self.operation.parameters)
    }
}
