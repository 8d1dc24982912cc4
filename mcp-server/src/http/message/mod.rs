//! Reading HTTP requests and writing responses, in both eras alike.

pub(crate) mod body;
pub(crate) mod request;
pub(crate) mod response;
