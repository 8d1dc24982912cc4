//! The plain responses: empty, or one JSON document.

use http::{HeaderValue, StatusCode, header};

use super::body::HttpBody;

pub(super) type Response = http::Response<HttpBody>;

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(HttpBody::whole(""));
    *response.status_mut() = status;
    response
}

pub(super) fn json(status: StatusCode, message: Vec<u8>) -> Response {
    let mut response = Response::new(HttpBody::whole(message));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
