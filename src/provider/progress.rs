//! Lets a long step say how far it has come, without every call on the way knowing who listens.

tokio::task_local! {
    static LISTENER: Box<dyn Fn(String) + Send + Sync>;
}

/// Runs `step`, and hands `listener` whatever it reports.
pub async fn followed<T>(listener: impl Fn(String) + Send + Sync + 'static, step: impl Future<Output = T>) -> T {
    LISTENER.scope(Box::new(listener), step).await
}

/// As in `120 MiB of 400 MiB`.
pub fn report(how_far: String) {
    let _ = LISTENER.try_with(|listener| listener(how_far));
}
