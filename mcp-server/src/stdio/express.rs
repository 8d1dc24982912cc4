//! Answers a request on the thread that has read it, which saves waking a worker on another core.
//!
//! The thread that owns standard input runs no handler. It lends the input to a thread of the runtime's
//! blocking pool, where a handler has all that it has on a worker: a task, the runtime's stack size and its
//! thread hooks. While that thread runs handlers, it leaves the input on a counter and sets an alarm. If it
//! is not back in time, the owner wakes, takes the input and reads on. The alarm is the kernel's, so it
//! wakes nobody unless a handler is slow.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use mcplane_runtime::{Link, lines::LineReader, task::lock};
use rustix::{
    event::{PollFd, PollFlags, poll},
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    },
};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{Reader, platform};

/// How long handlers may keep the input from being read. An alarm that is nearer than the kernel's next tick
/// costs several times as much to set.
const PATIENCE: Duration = Duration::from_millis(5);
/// How long the pool gets to show that it has a second thread.
const POOL_TIME: Duration = Duration::from_secs(1);
/// How many reads go to the workers first. Starting the pool's threads would delay the replies that a host
/// waits for as it starts, and a server that is only listed never needs them.
const OPENING_READS: u64 = 8;

pub(super) struct Express {
    counter: Mutex<Option<LineReader<Reader>>>,
    input: Arc<platform::Input>,
    alarm: OwnedFd,
    /// It is hung up when serving ends. A runtime cannot shut down before its pool's threads have.
    closing: PipeReader,
    /// Whether a thread of the pool has been asked for and has not left.
    is_staffed: AtomicBool,
    has_spare_thread: AtomicBool,
    /// How often the owner has read.
    reads: AtomicU64,
    link: Link,
    runtime: Handle,
}

impl Express {
    /// Dropping the writer closes it. There is none on a runtime of one thread, whose handlers stay on that.
    pub fn new(input: Arc<platform::Input>, link: Link) -> Option<(Arc<Self>, PipeWriter)> {
        let runtime = Handle::current();
        (runtime.runtime_flavor() == RuntimeFlavor::MultiThread).then_some(())?;
        let alarm = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC).ok()?;
        let ((closing, open), (counter, is_staffed, has_spare_thread, reads)) =
            (io::pipe().ok()?, Default::default());
        let express = Self {
            counter,
            input,
            alarm,
            closing,
            is_staffed,
            has_spare_thread,
            reads,
            link,
            runtime,
        };
        Some((Arc::new(express), open))
    }

    /// Zero turns the alarm off.
    fn set_alarm(&self, after: Duration) {
        let it_value = Timespec { tv_sec: 0, tv_nsec: after.subsec_nanos().into() };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &setting)
            .expect("the time is valid");
    }

    fn put_down(&self, reader: LineReader<Reader>, patience: Duration) {
        *lock(&self.counter) = Some(reader);
        self.set_alarm(patience);
    }

    fn pick_up(&self) -> Option<LineReader<Reader>> {
        lock(&self.counter).take().inspect(|_| self.set_alarm(Duration::ZERO))
    }

    /// Lends `reader` to the pool if that is ready, and waits until it has to be taken back.
    pub fn lend(self: &Arc<Self>, reader: LineReader<Reader>) -> LineReader<Reader> {
        let is_opening = self.reads.fetch_add(1, Relaxed) < OPENING_READS;
        if is_opening || !reader.is_idle() || self.is_staffed.swap(true, Relaxed) {
            return reader;
        }
        let express = self.clone();
        if !self.has_spare_thread.load(Relaxed) {
            self.runtime.spawn_blocking(move || express.look_for_spare_thread());
            return reader;
        }
        self.put_down(reader, PATIENCE);
        self.runtime.spawn_blocking(move || {
            express.serve();
            express.is_staffed.store(false, Relaxed);
        });
        loop {
            let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
            if let Some(reader) = lock(&self.counter).take() {
                // What was read or answered before the slow handler must not wait for it.
                self.link.hand_over();
                return reader;
            }
        }
    }

    /// A pool of one thread must stay free for the handlers that need it, and is never asked again.
    fn look_for_spare_thread(&self) {
        let (report, answer) = mpsc::channel();
        self.runtime.spawn_blocking(move || report.send(()));
        if answer.recv_timeout(POOL_TIME).is_ok() {
            self.has_spare_thread.store(true, Relaxed);
            self.is_staffed.store(false, Relaxed);
        }
    }

    /// Whether there is input, once there is. Anything else is left to the owner.
    fn has_input(&self) -> bool {
        let mut watched =
            [PollFd::new(&*self.input, PollFlags::IN), PollFd::new(&self.closing, PollFlags::IN)];
        let outcome = poll(&mut watched, None);
        // The owner must not go on lending what nobody will serve.
        self.has_spare_thread.store(watched[1].revents().is_empty(), Relaxed);
        outcome.is_ok() && watched[0].revents() == PollFlags::IN && watched[1].revents().is_empty()
    }

    fn serve(&self) {
        while let Some(mut reader) = self.pick_up() {
            if !reader.is_idle() || !self.has_input() {
                return self.put_down(reader, Duration::from_nanos(1));
            }
            // A full queue holds the reading up, and must not hold up the runtime's shutdown too.
            self.runtime.block_on(async {
                tokio::select! { biased; () = reader.queue_next(&self.link) => {}, () = self.link.closing() => {} }
            });
            self.put_down(reader, PATIENCE);
            self.link.run_here();
        }
    }
}
