//! What a server keeps for HTTP, however many services and listeners it has.

use super::{access::Access, admission::Admission, sessions::Sessions};
use crate::Server;

#[derive(Default)]
pub(crate) struct Endpoint {
    pub access: Access,
    #[cfg(feature = "auth")]
    pub auth: Option<crate::auth::Auth>,
    pub(super) admission: Admission,
    pub(super) sessions: Sessions,
}

impl Endpoint {
    pub(super) fn of(server: &Server) -> &Self {
        server.shared().endpoint.downcast_ref().expect("the builder gives each server an endpoint")
    }

    /// What is wrong with its settings.
    pub fn problems(&self) -> Vec<String> {
        let problems = self.access.problems().into_iter();
        #[cfg(feature = "auth")]
        let problems = problems.chain(self.auth.iter().flat_map(|auth| auth.problems()));
        problems.collect()
    }
}
