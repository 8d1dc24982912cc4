//! Winds a server down: first unready, then drained, then closed.

use super::endpoint::Endpoint;
use crate::Server;

/// Says that the server is not ready, and gives a balancer its time to notice.
pub(super) async fn linger(server: &Server) {
    Endpoint::of(server).admission.become_unready();
    tokio::time::sleep(server.shared().limits.unready_time).await;
}

/// Lets calls and tasks finish, then ends those that are left and every stream.
pub(super) async fn drain(server: &Server) {
    let admission = &Endpoint::of(server).admission;

    // Only a replica can still get answers, by way of the others.
    let with_questions = server.shared().replica().is_some();
    let calls_end =
        async { (admission.calls_end(with_questions).await, server.shared().tasks.ended().await) };
    let _ = tokio::time::timeout(server.shared().limits.drain_time, calls_end).await;
    admission.close();
    let tasks_end =
        tokio::time::timeout(server.shared().limits.commit_time, server.shared().tasks.stop());
    let _ = tokio::join!(tasks_end, server.shared().committed_handlers_end());
    if let Some(replica) = server.shared().replica() {
        replica.flush().await;
    }
}
