//! Knows whether the server may be carrying out something that the user has said yes to.
//!
//! Such a request is not cancelled at its timeout, and its server is not killed under it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Approvals {
    /// How often a legacy server has been told yes. That may be for any request that is open.
    legacy_yeses: AtomicU64,
    /// The approved requests that have had no response.
    unsettled: AtomicUsize,
}

/// Follows one request. If it is dropped before its response, an approved request stays unsettled.
pub(crate) struct Watched<'a> {
    approvals: &'a Approvals,
    earlier_yeses: u64,
    is_counted: bool,
}

impl Approvals {
    pub fn note_legacy_yes(&self) {
        self.legacy_yeses.fetch_add(1, Relaxed);
    }

    pub fn watch(&self, is_approved: bool) -> Watched<'_> {
        if is_approved {
            self.unsettled.fetch_add(1, Relaxed);
        }
        let earlier_yeses = self.legacy_yeses.load(Relaxed);
        Watched { approvals: self, earlier_yeses, is_counted: is_approved }
    }

    /// Says that an approved request has had its response.
    pub fn settle(&self) {
        self.unsettled.fetch_sub(1, Relaxed);
    }

    pub fn any_unsettled(&self) -> bool {
        self.unsettled.load(Relaxed) > 0
    }
}

impl Watched<'_> {
    /// Counts the request if a yes has been given since it began, and says whether it is counted.
    pub fn count_if_approved(&mut self) -> bool {
        if !self.is_counted && self.approvals.legacy_yeses.load(Relaxed) != self.earlier_yeses {
            self.approvals.unsettled.fetch_add(1, Relaxed);
            self.is_counted = true;
        }
        self.is_counted
    }

    pub fn has_response(mut self) {
        if self.count_if_approved() {
            self.approvals.settle();
        }
        // A yes that comes from now on is not for this request.
        self.is_counted = true;
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.count_if_approved();
    }
}
