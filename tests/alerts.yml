# For `promtool test rules`: a machine with every trouble, beside one with none.
rule_files: [../packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'perfweave_cgroup_wait_seconds_bucket{instance="bad",cgroup="/a",le="0.025"}', values: 0+90x30}
      - {series: 'perfweave_cgroup_wait_seconds_bucket{instance="bad",cgroup="/a",le="0.05"}', values: 0+100x30}
      - {series: 'perfweave_cgroup_wait_seconds_bucket{instance="bad",cgroup="/a",le="+Inf"}', values: 0+100x30}
      - {series: 'perfweave_cgroup_wait_seconds_bucket{instance="good",cgroup="/a",le="0.025"}', values: 0+100x30}
      - {series: 'perfweave_cgroup_wait_seconds_bucket{instance="good",cgroup="/a",le="+Inf"}', values: 0+100x30}
      - {series: 'perfweave_wait_cause_seconds_total{instance="bad",cause="throttled"}', values: 0+30x30}
      - {series: 'perfweave_wait_cause_seconds_total{instance="good",cause="task"}', values: 0+30x30}
      - {series: 'perfweave_incidents_total{instance="bad",trigger="wait"}', values: 0+1x30}
      - {series: 'perfweave_incidents_total{instance="good",trigger="signal"}', values: 0+1x30}
      - {series: 'perfweave_skipped_incidents_total{instance="bad",reason="disk"}', values: 0+1x30}
      - {series: 'perfweave_shedding_step{instance="bad"}', values: 2x30}
      - {series: 'perfweave_lost_records_total{instance="good",lane="scheduler"}', values: 5x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 5}]
