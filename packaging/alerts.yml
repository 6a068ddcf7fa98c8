# Example Prometheus rules for `perfweave watch --listen`. Set the bounds to suit your services.
groups:
  - name: perfweave
    rules:
      - alert: SchedulerWaitsLong
        expr: >
          histogram_quantile(0.99,
            sum by (instance, cgroup, le) (rate(perfweave_cgroup_wait_seconds_bucket[5m]))) > 0.025
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Threads of {{ $labels.cgroup }} on {{ $labels.instance }} wait over 25 ms for a CPU (p99)"

      - alert: CpuQuotaThrottling
        expr: rate(perfweave_wait_cause_seconds_total{cause="throttled"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "CPU quotas hold threads back on {{ $labels.instance }}"

      - alert: SchedulerIncidentSaved
        expr: increase(perfweave_incidents_total{trigger="wait"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has a new incident; the watcher's log names the cause"

      - alert: PerfweaveCannotSave
        expr: increase(perfweave_skipped_incidents_total{reason="disk"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An incident on {{ $labels.instance }} was not saved; the disk may be full"

      - alert: PerfweaveOverloaded
        expr: >
          sum by (instance) (rate(perfweave_lost_records_total[5m])) > 0
            or max by (instance) (perfweave_shedding_step) > 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The watcher on {{ $labels.instance }} drops events; raise --max-memory"
