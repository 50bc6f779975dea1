# Alerts for Lazaret. After a change, run `promtool test rules alerts.test.yaml`.
#
# Every coordinator reports the whole fleet, so what is said of nodes is taken with `max`. Each
# counts only its own requests, so those are taken with `sum`.
groups:
  - name: lazaret-coordinators
    rules:
      - alert: LazaretCoordinatorDown
        expr: up{job="lazaret"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Coordinator {{ $labels.instance }} cannot be scraped"
          description: "Run `lazaret doctor --url {{ $labels.instance }}`. If it answers, check the metrics key."

      - alert: LazaretNoLeader
        expr: max by (job) (lazaret_leader) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "No coordinator leads"
          description: "Requests are served, but rollouts, placing models and the webhook stand still. Check etcd."

      - alert: LazaretStoreDown
        expr: lazaret_store_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Coordinator {{ $labels.instance }} cannot read its store"
          description: "Requests are served, but nothing can be changed. Its log says why."

      - alert: LazaretWebhookFailing
        expr: |
          sum by (job) (increase(lazaret_webhook_posts_total{outcome!="delivered"}[10m])) > 0
          unless sum by (job) (increase(lazaret_webhook_posts_total{outcome="delivered"}[10m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The webhook's receiver takes no events"
          description: "The leading coordinator's log says why."

  - name: lazaret-requests
    rules:
      - alert: LazaretModelUnserved
        expr: max by (job, model) (lazaret_model_serving_nodes) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No node serves {{ $labels.model }}"
          description: "See `lazaret nodes` and `lazaret models`. A large model's first load may take this long."

      - alert: LazaretModelShort
        expr: |
          max by (job, model) (lazaret_model_serving_nodes) > 0
          < max by (job, model) (lazaret_model_wanted_nodes)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Fewer nodes serve {{ $labels.model }} than are meant to"
          description: "`lazaret models list --explain` says why each node was passed over."

      - alert: LazaretRequestsFailing
        expr: |
          sum by (job, gen_ai_request_model) (rate(gen_ai_server_request_duration_seconds_count{error_type=~"5.."}[5m]))
          / sum by (job, gen_ai_request_model) (rate(gen_ai_server_request_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of the requests for {{ $labels.gen_ai_request_model }} fail"
          description: "See `lazaret nodes` and `lazaret incidents`. Clients' own mistakes do not count."

      - alert: LazaretQueueLong
        expr: |
          histogram_quantile(0.9, sum by (job, model, le) (rate(lazaret_queue_duration_seconds_bucket[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One request in ten for {{ $labels.model }} waits over 10 s on its node"
          description: "Add a replica, or limit the busiest key."

      - alert: LazaretKvCacheFull
        expr: |
          max by (job, node, model) (lazaret_kv_used_tokens / lazaret_kv_capacity_tokens) > 0.95
          and max by (job, node, model) (lazaret_requests_waiting) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Requests on {{ $labels.node }} wait for room in the KV cache of {{ $labels.model }}"
          description: "Add a replica, or give the model a device with more memory."

  - name: lazaret-nodes
    rules:
      - alert: LazaretNodeLost
        expr: max by (job, node) (lazaret_node_state{state="lost"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A coordinator has lost node {{ $labels.node }}"
          description: "Run `lazaret doctor` on its machine, or `lazaret nodes forget {{ $labels.node }}` if it is gone for good."

      - alert: LazaretNodeQuarantined
        expr: max by (job, node) (lazaret_node_state{state="quarantined"}) == 1
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} stays in quarantine"
          description: "`lazaret incidents` says what to do, which may be a reboot."

      - alert: LazaretCpuFallback
        expr: max by (job, node, model) (lazaret_cpu_fallback) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} runs {{ $labels.model }} on its CPU"
          description: "Run `lazaret doctor` on its machine, or give it --device cpu if that is meant."

      - alert: LazaretGpuHot
        expr: max by (job, node) (lazaret_gpu_temperature_celsius) > 90
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The GPU of {{ $labels.node }} is over 90 °C"
          description: "Check its cooling. `lazaret nodes drain {{ $labels.node }}` takes its load away."

  - name: lazaret-kernels
    rules:
      - alert: LazaretIncident
        expr: max by (job, node, model, fault) (increase(lazaret_incidents_total[10m])) > 0
        labels: { severity: info }
        annotations:
          summary: "Node {{ $labels.node }} had a fault: {{ $labels.fault }}"
          description: "The fleet deals with it by itself. `lazaret incidents` shows how."

      - alert: LazaretIncidentUnresolved
        expr: max by (job, node, model) (lazaret_open_incidents) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "An incident on {{ $labels.node }} has had no verdict for 30 minutes"
          description: "A node that must keep serving experiments only when idle. Draining it lets it finish."

      - alert: LazaretKernelBlamed
        expr: |
          count by (job, model, kernel) (max by (job, node, model, kernel) (lazaret_kernel_blamed) == 1)
        labels: { severity: info }
        annotations:
          summary: "Kernel {{ $labels.kernel }} is off for {{ $labels.model }} after a fault"
          description: "`lazaret flags` shows where. Once it is mended, `lazaret rollout start {{ $labels.kernel }}=on` brings it back."

      - alert: LazaretRolloutPaused
        expr: max by (job) (lazaret_rollouts{state="paused"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A rollout has been paused for 30 minutes"
          description: "`lazaret rollout status` says why. Resume it or abort it."

      - alert: LazaretRolloutFailed
        expr: max by (job, state) (delta(lazaret_rollouts{state=~"refused|rolled_back"}[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: "A rollout ended as {{ $labels.state }}"
          description: "The earlier rules are in force. `lazaret rollout status` says why."
