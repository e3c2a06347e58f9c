groups:
- name: kubeplace
  rules:
  - alert: KubeplaceSlowDecisions
    expr: histogram_quantile(0.99, sum by (le) (rate(kubeplace_verb_seconds_bucket{verb!="bind"}[5m]))) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Over 1% of scheduling decisions take more than 100 ms.
      runbook_url: RUNBOOK#kubeplaceslowdecisions
  - alert: KubeplaceBindsFailing
    expr: sum(rate(kubeplace_binds_total{result="failed"}[30m])) / sum(rate(kubeplace_binds_total[30m])) > 0.001
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Under 99.9% of binds succeed.
      runbook_url: RUNBOOK#kubeplacebindsfailing
  - alert: KubeplacePodFitsYetWaits
    expr: max(kubeplace_fitting_pod_wait_seconds) > 300
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A pod has had room for over 5 minutes and is not bound.
      runbook_url: RUNBOOK#kubeplacepodfitsyetwaits
  - alert: KubeplaceCacheStale
    expr: kubeplace_cache_age_seconds > 300
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A kubeplace server has not heard from the API server for over 5 minutes.
      runbook_url: RUNBOOK#kubeplacecachestale
  - alert: KubeplaceOverCapacity
    expr: max(kubeplace_inventories_over_capacity) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: More of an inventory is used than it has.
      runbook_url: RUNBOOK#kubeplaceovercapacity
  - alert: KubeplaceDown
    expr: absent(kubeplace_waiting_pods) or absent(kubeplace_inventories_over_capacity)
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: No extender, or no active operator, is being scraped.
      runbook_url: RUNBOOK#kubeplacedown
  - alert: KubeplaceVisibilityDown
    expr: max(aggregator_unavailable_apiservice{name="v1alpha1.visibility.kubeplace.io"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The visibility API is down, so no namespace can be deleted.
      runbook_url: RUNBOOK#kubeplacevisibilitydown
