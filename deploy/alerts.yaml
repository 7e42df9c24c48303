# Prometheus alert rules. They expect the scrape job to be called `trueup`.
groups:
  - name: trueup
    rules:
      - alert: TrueupDown
        expr: up{job="trueup"} == 0 or absent(up{job="trueup"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "trueup cannot be scraped. Check the service, and `listenToken`."
      - alert: TrueupHasNoLeader
        expr: sum by (project) (trueup_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica reconciles {{ $labels.project }}. Check etcd; the log says who holds the lease."
      - alert: TrueupHasSeveralLeaders
        expr: sum by (project) (trueup_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Several daemons write for {{ $labels.project }}. Give all of them the same `election`."
      - alert: TrueupPassIsStuck
        expr: trueup_current_pass_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: "A pass for {{ $labels.project }} has run for over 30 minutes."
      - alert: TrueupPassesFail
        # By order and not by age, so that it also suits a daemon that is scheduled once a day.
        expr: trueup_last_pass_timestamp_seconds > trueup_last_success_timestamp_seconds and trueup_leader == 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "No pass for {{ $labels.project }} has succeeded in 30 minutes. See `trueup status`."
      - alert: TrueupSourceIsUnreachable
        expr: trueup_source_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The branch of {{ $labels.project }} cannot be fetched, so new commits are not applied."
      - alert: TrueupRevisionRefused
        expr: trueup_revision_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The head of the branch of {{ $labels.project }} is invalid, and was not applied."
      - alert: TrueupReloadRefused
        expr: trueup_reload_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The daemon of {{ $labels.project }} refused its new configuration, and may not survive a restart."
      - alert: TrueupProviderIsUnreachable
        expr: trueup_provider_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The provider {{ $labels.provider }} of {{ $labels.project }} cannot be observed."
      - alert: TrueupResourcesFail
        expr: sum by (project, state) (trueup_resources{state=~"failed|conflict"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.project }} has resources in the state {{ $labels.state }}: {{ $value }}."
      - alert: TrueupResourcesAreMissing
        expr: sum by (project) (trueup_resources{state="missing"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Something that held data has vanished from {{ $labels.project }}, and is not replaced. See `trueup status`."
      - alert: TrueupGuestWasRestored
        expr: trueup_restored_resources > 0
        labels: {severity: info}
        annotations:
          summary: "A guest of {{ $labels.project }} was restored from a backup or snapshot. See `trueup status`."
      - alert: TrueupRolloutHalted
        expr: trueup_rollout_state{state="halted"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A node of {{ $labels.cluster }} in {{ $labels.project }} failed in its turn. See `trueup status`."
      - alert: TrueupChangeWasRolledBack
        expr: trueup_rollout_state{state="rolledBack"} == 1
        labels: {severity: warning}
        annotations:
          summary: "A change to {{ $labels.cluster }} in {{ $labels.project }} was rolled back. Revert it, or merge a fix."
      - alert: TrueupRolloutWaits
        expr: trueup_rollout_state{state="waiting"} == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The rollout of {{ $labels.cluster }} in {{ $labels.project }} has waited a day for a window or a node."
      - alert: TrueupDriftStands
        expr: trueup_drifted_resources > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Changes made outside Git to {{ $labels.project }} have stood for an hour. See `trueup drift`."
      - alert: TrueupFightsDrift
        expr: increase(trueup_drift_corrections_total[1h]) > 20
        labels: {severity: warning}
        annotations:
          summary: "Something keeps changing what trueup corrects in {{ $labels.project }}."
