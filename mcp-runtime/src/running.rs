//! The peer's requests that have not been answered yet, and their cancellation.

use std::{
    collections::{HashMap, hash_map::Entry},
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Poll, Waker},
};

use mcplane_core::jsonrpc::{Notification, RequestId, RpcError};

use crate::task::lock;

/// The ids in flight on one connection or session.
#[derive(Debug, Default)]
pub struct Running(Mutex<Table>);

#[derive(Debug, Default)]
struct Table {
    slots: HashMap<RequestId, Slot>,
    admitted: u64,
}

#[derive(Debug)]
struct Slot {
    /// Tells this request from a later one that takes its id after a cancellation.
    serial: u64,
    waker: Option<Waker>,
}

/// One request's entry, which is freed when this is dropped.
#[derive(Debug)]
pub struct Ticket {
    running: Arc<Running>,
    id: RequestId,
    serial: u64,
    released: bool,
}

impl Running {
    /// Enters the request `id`, unless that id is in flight.
    pub fn admit(self: &Arc<Self>, id: &RequestId) -> Result<Ticket, Box<RpcError>> {
        let mut table = lock(&self.0);
        table.admitted += 1;
        let serial = table.admitted;
        let Entry::Vacant(entry) = table.slots.entry(id.clone()) else {
            let message = format!("The id {id} belongs to a request that is still running");
            return Err(Box::new(RpcError::invalid_request(message)));
        };
        entry.insert(Slot { serial, waker: None });
        Ok(Ticket { running: self.clone(), id: id.clone(), serial, released: false })
    }

    /// Acts on `notifications/cancelled`. An unknown id is ignored.
    pub fn cancel(&self, notification: &Notification) {
        let id = notification.cancelled_id();
        let slot = id.and_then(|id| lock(&self.0).slots.remove(&id));
        if let Some(waker) = slot.and_then(|slot| slot.waker) {
            waker.wake();
        }
    }

    /// Cancels every request, and says which they were.
    pub fn cancel_all(&self) -> Vec<RequestId> {
        let slots = std::mem::take(&mut lock(&self.0).slots);
        let cancel = |(id, slot): (RequestId, Slot)| {
            slot.waker.into_iter().for_each(Waker::wake);
            id
        };
        slots.into_iter().map(cancel).collect()
    }

    /// How many requests are in flight.
    pub fn count(&self) -> usize {
        lock(&self.0).slots.len()
    }
}

impl Ticket {
    /// The request's id.
    pub fn id(&self) -> &RequestId {
        &self.id
    }

    /// Awaits `work`, unless the request is cancelled first. Either way the entry is freed.
    pub async fn guard<F: Future + Unpin>(&mut self, mut work: F) -> Option<F::Output> {
        let output = poll_fn(|cx| {
            if !self.is_live(None) {
                return Poll::Ready(None);
            }
            match Pin::new(&mut work).poll(cx) {
                Poll::Ready(output) => Poll::Ready(Some(output)),
                Poll::Pending if self.is_live(Some(cx.waker())) => Poll::Pending,
                Poll::Pending => Poll::Ready(None),
            }
        })
        .await;
        output.filter(|_| self.release())
    }

    fn is_live(&self, waker: Option<&Waker>) -> bool {
        let mut table = lock(&self.running.0);
        let Some(slot) = table.slots.get_mut(&self.id).filter(|slot| slot.serial == self.serial)
        else {
            return false;
        };
        if let Some(waker) = waker {
            slot.waker = Some(waker.clone());
        }
        true
    }

    /// Frees the entry, and says whether the request was still wanted.
    fn release(&mut self) -> bool {
        self.released = true;
        let mut table = lock(&self.running.0);
        match table.slots.remove_entry(&self.id) {
            Some((id, later)) if later.serial != self.serial => {
                table.slots.insert(id, later);
                false
            }
            own => own.is_some(),
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.released {
            self.release();
        }
    }
}
