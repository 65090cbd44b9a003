//! Requests whose answers may take long. Their connection goes on meanwhile.

use tokio::task::JoinSet;

/// With this many waiting on one connection, it reads no further request.
const WAITING_MAX: usize = 10_000;

#[derive(Default)]
pub struct Deferred(JoinSet<()>);

impl Deferred {
    /// Unless `may_take_long`, it is answered before this returns, which costs less.
    pub async fn run(&mut self, may_take_long: bool, answer: impl Future<Output = ()> + Send + 'static) {
        if !may_take_long {
            return answer.await;
        }
        while self.0.try_join_next().is_some() {}
        if self.0.len() == WAITING_MAX {
            self.0.join_next().await;
        }
        self.0.spawn(answer);
    }
}
