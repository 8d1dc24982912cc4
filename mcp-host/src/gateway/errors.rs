//! The errors that a gateway's caller gets.

use mcplane_client::ClientError;
use mcplane_core::{method, types::RpcError};
use mcplane_server::Error;
use mcplane_skills::method as skill_methods;

use crate::HostError;

/// The error for the caller of `method`.
pub(super) fn passed_on(method: &str, error: HostError) -> Error {
    let is_of_skills = [skill_methods::GET, skill_methods::READ_DIRECTORY].contains(&method);
    let is_own = method::known(method).is_some();
    match error {
        // A code that tells a client to send its request again must not come from a call that has run.
        HostError::Client(ClientError::Rpc(mut error))
            if !matches!(
                error.code,
                RpcError::UNSUPPORTED_VERSION | RpcError::INSUFFICIENT_SCOPE
            ) && (!is_own || error.code != RpcError::METHOD_NOT_FOUND) =>
        {
            let names_uri = error.data.as_ref().is_some_and(|data| data.get("uri").is_some());
            if method == method::READ_RESOURCE
                && error.code == RpcError::INVALID_PARAMS
                && names_uri
            {
                // The server gives each era its own code for this.
                error.code = RpcError::RESOURCE_NOT_FOUND;
            }
            Error::protocol(*error)
        }
        // Its last words are for the gateway's log.
        HostError::Client(ClientError::Exited { .. }) => {
            Error::tool("The server's process ended, and the call may have run.")
        }
        HostError::Client(ClientError::Timeout(limit)) if method == method::CALL_TOOL => {
            Error::tool(format!(
                "The server did not answer within {limit:?}. The call may have run, or still be running."
            ))
        }
        // This already says which question got no answer, and why.
        HostError::Client(ClientError::Input(error)) => Error::tool(error.message),
        HostError::Io(error) => Error::internal(error),
        HostError::InvalidArguments(message) => Error::invalid_arguments(message),
        error @ (HostError::Unknown(_) | HostError::Refused(_) | HostError::BadResult(_))
            if is_of_skills =>
        {
            RpcError::invalid_params(error.to_string()).into()
        }
        HostError::Unknown(message) if !is_own => {
            RpcError::new(RpcError::METHOD_NOT_FOUND, message).into()
        }
        HostError::Unknown(message) => Error::not_found(message),
        // To the caller, a method that it may not use does not exist.
        HostError::Refused(refusal) if !is_own => {
            let message = format!("{refusal}. An `allow` rule for the method lets it through");
            RpcError::new(RpcError::METHOD_NOT_FOUND, message).into()
        }
        other => Error::tool(other.to_string()),
    }
}
