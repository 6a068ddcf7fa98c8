//! Two pods, of which one delays the other.

/// Until the file `over` exists, `shop/api-7d9/web` runs on CPU 0 with a weight of 10 and a quota, beside
/// `batch/reindex-2xk/job` with a weight of 400. That ends when `alone` exists. The first container gets
/// its name from `name_api`, as the kubelet gives it only after the start.
pub const TWO_PODS: &str = r#"
    make_pod batch reindex-2xk job 400; batch=$container
    make_pod shop api-7d9 web 10; api=$container; set_quota $api 20000
    mv logs/containers/api-* .
    name_api() { mv api-*.log logs/containers; }
    start_pods() {
        background work_b name:reindex cpu:0 join:$batch touch:batch busy:alone
        background work_a name:api cpu:0 join:$api touch:api busy:over
        await batch; await api
    }
    is_throttled() { grep -q 'nr_throttled [1-9]' $api/cpu.stat; }"#;
