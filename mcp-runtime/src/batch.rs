//! Gathers the responses to a batch into one array.

use std::sync::{Arc, Mutex};

use mcplane_core::jsonrpc::{RequestId, RpcError, encode};

use crate::task::lock;

/// The responses to one batch. They are sent when the last clone is dropped.
#[derive(Clone)]
pub struct Batch(Arc<Responses>);

struct Responses {
    array: Mutex<Vec<u8>>,
    limit: usize,
    deliver: Option<Box<dyn FnOnce(Vec<u8>) + Send + Sync>>,
}

impl Batch {
    /// An empty batch whose responses may come to `limit` bytes. `deliver` gets them, if there are any.
    pub fn new(limit: usize, deliver: impl FnOnce(Vec<u8>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Responses {
            array: Mutex::default(),
            limit,
            deliver: Some(Box::new(deliver)),
        }))
    }

    /// Adds the response to the request `id`, or an error if the batch has no room for it.
    pub fn add(&self, id: Option<&RequestId>, mut response: Vec<u8>) {
        let Responses { array, limit, .. } = &*self.0;
        let mut array = lock(array);
        if array.len() + response.len() > *limit {
            let message = format!("The responses to the batch exceed the limit of {limit} bytes");
            response = encode::error(id, &RpcError::internal(message));
        }
        let separator = if array.is_empty() { b'[' } else { b',' };
        array.push(separator);
        array.extend_from_slice(&response);
    }
}

impl Drop for Responses {
    fn drop(&mut self) {
        let mut array = std::mem::take(&mut *lock(&self.array));
        if let Some(deliver) = self.deliver.take().filter(|_| !array.is_empty()) {
            array.push(b']');
            deliver(array);
        }
    }
}
