# For `promtool test rules`. Each alert is quiet at first, and then fires.
rule_files: [../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="trueup"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: TrueupDown, eval_time: 12m}
      - alertname: TrueupDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: trueup, severity: warning}
            exp_annotations:
              summary: "trueup cannot be scraped. Check the service, and `listenToken`."
  - interval: 1m
    input_series:
      - {series: 'trueup_leader{project="lab",instance="a"}', values: 1x10 0x20}
      - {series: 'trueup_leader{project="lab",instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: TrueupHasNoLeader, eval_time: 12m}
      - alertname: TrueupHasNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {project: lab, severity: critical}
            exp_annotations:
              summary: "No replica reconciles lab. Check etcd; the log says who holds the lease."
  - interval: 1m
    input_series:
      - {series: 'trueup_leader{project="lab",instance="a"}', values: 1x30}
      - {series: 'trueup_leader{project="lab",instance="b"}', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: TrueupHasSeveralLeaders, eval_time: 11m}
      - alertname: TrueupHasSeveralLeaders
        eval_time: 20m
        exp_alerts:
          - exp_labels: {project: lab, severity: critical}
            exp_annotations:
              summary: "Several daemons write for lab. Give all of them the same `election`."
  - interval: 1m
    input_series:
      - {series: 'trueup_current_pass_seconds{project="lab"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: TrueupPassIsStuck, eval_time: 29m}
      - alertname: TrueupPassIsStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {project: lab, severity: warning}
            exp_annotations:
              summary: "A pass for lab has run for over 30 minutes."
  - interval: 1m
    input_series:
      - {series: 'trueup_leader{project="lab"}', values: 1x90}
      - {series: 'trueup_last_pass_timestamp_seconds{project="lab"}', values: 5x45 2700+60x45}
      - {series: 'trueup_last_success_timestamp_seconds{project="lab"}', values: 5x90}
    alert_rule_test:
      - {alertname: TrueupPassesFail, eval_time: 60m}
      - alertname: TrueupPassesFail
        eval_time: 80m
        exp_alerts:
          - exp_labels: {project: lab, severity: critical}
            exp_annotations:
              summary: "No pass for lab has succeeded in 30 minutes. See `trueup status`."
  - interval: 1m
    input_series:
      - {series: 'trueup_source_up{project="lab"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: TrueupSourceIsUnreachable, eval_time: 20m}
      - alertname: TrueupSourceIsUnreachable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {project: lab, severity: warning}
            exp_annotations:
              summary: "The branch of lab cannot be fetched, so new commits are not applied."
  - interval: 1m
    input_series:
      - {series: 'trueup_revision_refused{project="lab"}', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: TrueupRevisionRefused, eval_time: 12m}
      - alertname: TrueupRevisionRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {project: lab, severity: warning}
            exp_annotations:
              summary: "The head of the branch of lab is invalid, and was not applied."
  - interval: 1m
    input_series:
      - {series: 'trueup_reload_refused{project="lab"}', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: TrueupReloadRefused, eval_time: 12m}
      - alertname: TrueupReloadRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {project: lab, severity: warning}
            exp_annotations:
              summary: "The daemon of lab refused its new configuration, and may not survive a restart."
  - interval: 1m
    input_series:
      - {series: 'trueup_provider_up{project="lab",provider="pve"}', values: 1x10 0x20}
      - {series: 'trueup_provider_up{project="lab",provider="dns"}', values: 1x30}
    alert_rule_test:
      - {alertname: TrueupProviderIsUnreachable, eval_time: 15m}
      - alertname: TrueupProviderIsUnreachable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {project: lab, provider: pve, severity: warning}
            exp_annotations:
              summary: "The provider pve of lab cannot be observed."
  - interval: 1m
    input_series:
      - {series: 'trueup_resources{project="lab",provider="pve",state="failed"}', values: 0x10 2x30}
      - {series: 'trueup_resources{project="lab",provider="pve",state="held"}', values: 1x40}
    alert_rule_test:
      - {alertname: TrueupResourcesFail, eval_time: 20m}
      - alertname: TrueupResourcesFail
        eval_time: 30m
        exp_alerts:
          - exp_labels: {project: lab, state: failed, severity: warning}
            exp_annotations:
              summary: "lab has resources in the state failed: 2."
  - interval: 1m
    input_series:
      - {series: 'trueup_rollout_state{project="lab",cluster="k3s",state="halted"}', values: 0x10 1x20}
      - {series: 'trueup_rollout_state{project="lab",cluster="k3s",state="idle"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: TrueupRolloutHalted, eval_time: 12m}
      - alertname: TrueupRolloutHalted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {project: lab, cluster: k3s, state: halted, severity: critical}
            exp_annotations:
              summary: "A node of k3s in lab failed in its turn. See `trueup status`."
  - interval: 1m
    input_series:
      - {series: 'trueup_rollout_state{project="lab",cluster="k3s",state="waiting"}', values: 1x1600}
    alert_rule_test:
      - {alertname: TrueupRolloutWaits, eval_time: 23h}
      - alertname: TrueupRolloutWaits
        eval_time: 25h
        exp_alerts:
          - exp_labels: {project: lab, cluster: k3s, state: waiting, severity: info}
            exp_annotations:
              summary: "The rollout of k3s in lab has waited a day for a window or a node."
  - interval: 1m
    input_series:
      - {series: 'trueup_drifted_resources{project="lab"}', values: 0x10 1x80}
    alert_rule_test:
      - {alertname: TrueupDriftStands, eval_time: 60m}
      - alertname: TrueupDriftStands
        eval_time: 80m
        exp_alerts:
          - exp_labels: {project: lab, severity: info}
            exp_annotations:
              summary: "Changes made outside Git to lab have stood for an hour. See `trueup drift`."
  - interval: 1m
    input_series:
      - {series: 'trueup_drift_corrections_total{project="lab"}', values: 0x60 1+1x40}
    alert_rule_test:
      - {alertname: TrueupFightsDrift, eval_time: 70m}
      - alertname: TrueupFightsDrift
        eval_time: 90m
        exp_alerts:
          - exp_labels: {project: lab, severity: warning}
            exp_annotations:
              summary: "Something keeps changing what trueup corrects in lab."
  - interval: 1m
    input_series:
      - {series: 'trueup_resources{project="lab",provider="pve",state="missing"}', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: TrueupResourcesAreMissing, eval_time: 12m}
      - alertname: TrueupResourcesAreMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {project: lab, severity: critical}
            exp_annotations:
              summary: "Something that held data has vanished from lab, and is not replaced. See `trueup status`."
  - interval: 1m
    input_series:
      - {series: 'trueup_restored_resources{project="lab"}', values: 0x10 1x20}
      - {series: 'trueup_rollout_state{project="lab",cluster="shop",state="rolledBack"}', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: TrueupChangeWasRolledBack, eval_time: 5m}
      - alertname: TrueupChangeWasRolledBack
        eval_time: 12m
        exp_alerts:
          - exp_labels: {project: lab, cluster: shop, state: rolledBack, severity: warning}
            exp_annotations:
              summary: "A change to shop in lab was rolled back. Revert it, or merge a fix."
      - {alertname: TrueupGuestWasRestored, eval_time: 5m}
      - alertname: TrueupGuestWasRestored
        eval_time: 12m
        exp_alerts:
          - exp_labels: {project: lab, severity: info}
            exp_annotations:
              summary: "A guest of lab was restored from a backup or snapshot. See `trueup status`."
