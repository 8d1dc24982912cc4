//! Lets a file that has handlers of both kinds import either `Json`.

use axum::{
    extract::{FromRequest, Request, rejection::JsonRejection},
    response::{IntoResponse, Response},
};
use mcplane_core::types::{CallToolResult, JsonObject, ReadResourceResult};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::{IntoMethodResult, IntoResourceResult, IntoToolResult, Json, Result, schema::shape};

#[diagnostic::do_not_recommend]
impl<T: Serialize + JsonSchema> IntoToolResult for axum::Json<T> {
    fn into_tool_result(self) -> Result<CallToolResult> {
        Json(self.0).into_tool_result()
    }

    fn schema() -> Option<shape::Source> {
        <Json<T>>::schema()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> IntoResourceResult for axum::Json<T> {
    const MIME_TYPE: Option<&'static str> = <Json<T>>::MIME_TYPE;

    fn into_resource_result(self) -> Result<Option<ReadResourceResult>> {
        Json(self.0).into_resource_result()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> IntoMethodResult for axum::Json<T> {
    fn into_method_result(self) -> Result<JsonObject> {
        Json(self.0).into_method_result()
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = JsonRejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, JsonRejection> {
        axum::Json::from_request(request, state).await.map(|json| Self(json.0))
    }
}
