# promtool test rules alerts.test.yaml
#
# A sample is a minute. Each alert is seen quiet at one time and firing at another.
rule_files:
  - alerts.yaml

tests:
  - input_series:
      - series: 'up{job="lazaret",instance="c1"}'
        values: 1x9 0x30
      - series: 'up{job="other",instance="x"}'
        values: 0x40
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretCoordinatorDown, eval_time: 11m, exp_alerts: [] }
      - alertname: LazaretCoordinatorDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: critical, instance: c1 }
            exp_annotations:
              summary: "Coordinator c1 cannot be scraped"
              description: "Run `lazaret doctor --url c1`. If it answers, check the metrics key."

  - input_series:
      - series: 'lazaret_leader{job="lazaret",instance="c1"}'
        values: 1x9 0x30
      - series: 'lazaret_leader{job="lazaret",instance="c2"}'
        values: 0x40
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretNoLeader, eval_time: 11m, exp_alerts: [] }
      - alertname: LazaretNoLeader
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning }
            exp_annotations:
              summary: "No coordinator leads"
              description: "Requests are served, but rollouts, placing models and the webhook stand still. Check etcd."

  - input_series:
      - series: 'lazaret_store_up{job="lazaret",instance="c1"}'
        values: 1x9 0x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretStoreDown, eval_time: 11m, exp_alerts: [] }
      - alertname: LazaretStoreDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, instance: c1 }
            exp_annotations:
              summary: "Coordinator c1 cannot read its store"
              description: "Requests are served, but nothing can be changed. Its log says why."

  - input_series:
      - series: 'lazaret_webhook_posts_total{job="lazaret",outcome="failed"}'
        values: 0+1x40
      - series: 'lazaret_webhook_posts_total{job="lazaret",outcome="delivered"}'
        values: 0+1x9 9x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretWebhookFailing, eval_time: 15m, exp_alerts: [] }
      - alertname: LazaretWebhookFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning }
            exp_annotations:
              summary: "The webhook's receiver takes no events"
              description: "The leading coordinator's log says why."

  - input_series:
      - series: 'lazaret_model_serving_nodes{job="lazaret",model="m"}'
        values: 1x9 0x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretModelUnserved, eval_time: 14m, exp_alerts: [] }
      - alertname: LazaretModelUnserved
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: critical, model: m }
            exp_annotations:
              summary: "No node serves m"
              description: "See `lazaret nodes` and `lazaret models`. A large model's first load may take this long."

  - input_series:
      - series: 'lazaret_model_serving_nodes{job="lazaret",model="m"}'
        values: 3x9 2x35
      - series: 'lazaret_model_wanted_nodes{job="lazaret",model="m"}'
        values: 3x45
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretModelShort, eval_time: 39m, exp_alerts: [] }
      - alertname: LazaretModelShort
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, model: m }
            exp_annotations:
              summary: "Fewer nodes serve m than are meant to"
              description: "`lazaret models list --explain` says why each node was passed over."

  - input_series:
      - series: 'gen_ai_server_request_duration_seconds_count{job="lazaret",gen_ai_request_model="m"}'
        values: 0+100x40
      - series: 'gen_ai_server_request_duration_seconds_count{job="lazaret",gen_ai_request_model="m",error_type="400"}'
        values: 0+50x40
      - series: 'gen_ai_server_request_duration_seconds_count{job="lazaret",gen_ai_request_model="m",error_type="503"}'
        values: 0+1x9 50+50x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretRequestsFailing, eval_time: 10m, exp_alerts: [] }
      - alertname: LazaretRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: critical, gen_ai_request_model: m }
            exp_annotations:
              summary: "Over 5% of the requests for m fail"
              description: "See `lazaret nodes` and `lazaret incidents`. Clients' own mistakes do not count."

  - input_series:
      - series: 'lazaret_queue_duration_seconds_bucket{job="lazaret",model="m",le="10"}'
        values: 0+10x9 90x30
      - series: 'lazaret_queue_duration_seconds_bucket{job="lazaret",model="m",le="20"}'
        values: 0+10x40
      - series: 'lazaret_queue_duration_seconds_bucket{job="lazaret",model="m",le="+Inf"}'
        values: 0+10x40
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretQueueLong, eval_time: 15m, exp_alerts: [] }
      - alertname: LazaretQueueLong
        eval_time: 25m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, model: m }
            exp_annotations:
              summary: "One request in ten for m waits over 10 s on its node"
              description: "Add a replica, or limit the busiest key."

  - input_series:
      - series: 'lazaret_kv_used_tokens{job="lazaret",node="a",model="m"}'
        values: 99x40
      - series: 'lazaret_kv_capacity_tokens{job="lazaret",node="a",model="m"}'
        values: 100x40
      - series: 'lazaret_requests_waiting{job="lazaret",node="a",model="m"}'
        values: 0x9 3x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretKvCacheFull, eval_time: 24m, exp_alerts: [] }
      - alertname: LazaretKvCacheFull
        eval_time: 25m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, node: a, model: m }
            exp_annotations:
              summary: "Requests on a wait for room in the KV cache of m"
              description: "Add a replica, or give the model a device with more memory."

  - input_series:
      - series: 'lazaret_node_state{job="lazaret",instance="c1",node="a",state="lost"}'
        values: 0x9 1x30
      - series: 'lazaret_node_state{job="lazaret",instance="c2",node="a",state="lost"}'
        values: 0x9 1x30
      - series: 'lazaret_node_state{job="lazaret",node="b",state="drained"}'
        values: 1x40
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretNodeLost, eval_time: 14m, exp_alerts: [] }
      - alertname: LazaretNodeLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, node: a }
            exp_annotations:
              summary: "A coordinator has lost node a"
              description: "Run `lazaret doctor` on its machine, or `lazaret nodes forget a` if it is gone for good."

  - input_series:
      - series: 'lazaret_node_state{job="lazaret",node="a",state="quarantined"}'
        values: 0x9 1x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretNodeQuarantined, eval_time: 29m, exp_alerts: [] }
      - alertname: LazaretNodeQuarantined
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, node: a }
            exp_annotations:
              summary: "Node a stays in quarantine"
              description: "`lazaret incidents` says what to do, which may be a reboot."

  - input_series:
      - series: 'lazaret_cpu_fallback{job="lazaret",node="a",model="m"}'
        values: 0x9 1x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretCpuFallback, eval_time: 14m, exp_alerts: [] }
      - alertname: LazaretCpuFallback
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, node: a, model: m }
            exp_annotations:
              summary: "Node a runs m on its CPU"
              description: "Run `lazaret doctor` on its machine, or give it --device cpu if that is meant."

  - input_series:
      - series: 'lazaret_gpu_temperature_celsius{job="lazaret",node="a"}'
        values: 85x9 95x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretGpuHot, eval_time: 19m, exp_alerts: [] }
      - alertname: LazaretGpuHot
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, node: a }
            exp_annotations:
              summary: "The GPU of a is over 90 °C"
              description: "Check its cooling. `lazaret nodes drain a` takes its load away."

  - input_series:
      - series: 'lazaret_incidents_total{job="lazaret",node="a",model="m",fault="nan"}'
        values: 3x9 4x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretIncident, eval_time: 25m, exp_alerts: [] }
      - alertname: LazaretIncident
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: info, node: a, model: m, fault: nan }
            exp_annotations:
              summary: "Node a had a fault: nan"
              description: "The fleet deals with it by itself. `lazaret incidents` shows how."

  - input_series:
      - series: 'lazaret_open_incidents{job="lazaret",node="a",model="m"}'
        values: 0x9 1x35
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretIncidentUnresolved, eval_time: 39m, exp_alerts: [] }
      - alertname: LazaretIncidentUnresolved
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning, node: a, model: m }
            exp_annotations:
              summary: "An incident on a has had no verdict for 30 minutes"
              description: "A node that must keep serving experiments only when idle. Draining it lets it finish."

  - input_series:
      - series: 'lazaret_kernel_blamed{job="lazaret",node="a",model="m",kernel="k"}'
        values: 0x9 1x30
      - series: 'lazaret_kernel_blamed{job="lazaret",node="b",model="m",kernel="k"}'
        values: 0x9 1x30
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretKernelBlamed, eval_time: 9m, exp_alerts: [] }
      - alertname: LazaretKernelBlamed
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: info, model: m, kernel: k }
            exp_annotations:
              summary: "Kernel k is off for m after a fault"
              description: "`lazaret flags` shows where. Once it is mended, `lazaret rollout start k=on` brings it back."

  - input_series:
      - series: 'lazaret_rollouts{job="lazaret",state="paused"}'
        values: 0x9 1x35
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretRolloutPaused, eval_time: 39m, exp_alerts: [] }
      - alertname: LazaretRolloutPaused
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: warning }
            exp_annotations:
              summary: "A rollout has been paused for 30 minutes"
              description: "`lazaret rollout status` says why. Resume it or abort it."

  - input_series:
      - series: 'lazaret_rollouts{job="lazaret",state="rolled_back"}'
        values: 2x9 3x30
      - series: 'lazaret_rollouts{job="lazaret",state="done"}'
        values: 0+1x40
    interval: 1m
    alert_rule_test:
      - { alertname: LazaretRolloutFailed, eval_time: 30m, exp_alerts: [] }
      - alertname: LazaretRolloutFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: lazaret, severity: info, state: rolled_back }
            exp_annotations:
              summary: "A rollout ended as rolled_back"
              description: "The earlier rules are in force. `lazaret rollout status` says why."
