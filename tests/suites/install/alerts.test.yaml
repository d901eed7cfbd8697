rule_files: [../../../charts/osupgrade/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a halt fires after five minutes, across a change of leader
    interval: 1m
    input_series:
      - {series: 'osupgrade_info{instance="a",upgrade="fleet",phase="Halted"}', values: 1 1 1 stale}
      - {series: 'osupgrade_info{instance="b",upgrade="fleet",phase="Halted"}', values: _ _ _ 1x10}
      - {series: 'osupgrade_info{instance="b",upgrade="edge",phase="Paused"}', values: 1x10}
    alert_rule_test:
      - {alertname: OSUpgradeHalted, eval_time: 4m}
      - alertname: OSUpgradeHalted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {upgrade: fleet, severity: warning}
            exp_annotations:
              summary: The upgrade fleet has halted.
              description: "`kubectl get osupgrade fleet` says why."

  - name: only a rollout that finishes no node, and does not mean to wait, is stalled
    interval: 1m
    input_series:
      - {series: 'osupgrade_info{upgrade="stuck",phase="Progressing"}', values: 1x200}
      - {series: 'osupgrade_nodes{upgrade="stuck",state="done"}', values: 3x200}
      - {series: 'osupgrade_info{upgrade="slow",phase="Progressing"}', values: 1x200}
      - {series: 'osupgrade_nodes{upgrade="slow",state="done"}', values: 1x90 2x110}
      - {series: 'osupgrade_info{upgrade="weekend",phase="Waiting"}', values: 1x200}
      - {series: 'osupgrade_wait{upgrade="weekend",reason="OutsideWindow"}', values: 1x200}
      - {series: 'osupgrade_info{upgrade="holiday",phase="Pending"}', values: 1x200}
      - {series: 'osupgrade_wait{upgrade="holiday",reason="Frozen"}', values: 1x200}
      - {series: 'osupgrade_info{upgrade="paced",phase="Waiting"}', values: 1x200}
      - {series: 'osupgrade_wait{upgrade="paced",reason="DelayBetweenNodes"}', values: 1x200}
      - {series: 'osupgrade_info{upgrade="gated",phase="Waiting"}', values: 1x200}
      - {series: 'osupgrade_wait{upgrade="gated",reason="GateClosed"}', values: 1x200}
      - {series: 'osupgrade_nodes{upgrade="weekend",state="done"}', values: 3x200}
    alert_rule_test:
      - {alertname: OSUpgradeStalled, eval_time: 115m}
      - alertname: OSUpgradeStalled
        eval_time: 180m
        exp_alerts:
          - exp_labels: {upgrade: gated, severity: warning}
            exp_annotations:
              summary: The upgrade gated has finished no node for two hours.
              description: "`kubectl get osupgrade gated` says what it waits for."
          - exp_labels: {upgrade: stuck, severity: warning}
            exp_annotations:
              summary: The upgrade stuck has finished no node for two hours.
              description: "`kubectl get osupgrade stuck` says what it waits for."

  - name: every wait that is not planned fires with its reason, across a change of leader
    interval: 1m
    input_series:
      - {series: 'osupgrade_wait{instance="a",upgrade="drain",reason="DrainBlocked"}', values: 1x19 stale}
      - {series: 'osupgrade_wait{instance="b",upgrade="drain",reason="DrainBlocked"}', values: _x20 1x20}
      - {series: 'osupgrade_wait{upgrade="dead",reason="NodeUnreachable"}', values: 1x40}
      - {series: 'osupgrade_wait{upgrade="gate",reason="GateUnknown"}', values: 1x40}
      - {series: 'osupgrade_wait{upgrade="offline",reason="ImageUnavailable"}', values: 1x40}
      - {series: 'osupgrade_wait{upgrade="brief",reason="BudgetExhausted"}', values: 1x10 stale}
      - {series: 'osupgrade_wait{upgrade="freeze",reason="Frozen"}', values: 1x40}
      - {series: 'osupgrade_wait{upgrade="window",reason="OutsideWindow"}', values: 1x40}
      - {series: 'osupgrade_wait{upgrade="approval",reason="ApprovalRequired"}', values: 1x40}
      - {series: 'osupgrade_wait{upgrade="soak",reason="Soaking"}', values: 1x40}
      - {series: 'osupgrade_wait{upgrade="delay",reason="DelayBetweenNodes"}', values: 1x40}
    alert_rule_test:
      - {alertname: OSUpgradeBlocked, eval_time: 29m}
      - alertname: OSUpgradeBlocked
        eval_time: 35m
        exp_alerts:
          - exp_labels: {upgrade: drain, reason: DrainBlocked, severity: warning}
            exp_annotations:
              summary: The upgrade drain has waited 30 minutes with the reason DrainBlocked.
              description: "`kubectl get osupgrade drain` names what is in the way."
          - exp_labels: {upgrade: dead, reason: NodeUnreachable, severity: warning}
            exp_annotations:
              summary: The upgrade dead has waited 30 minutes with the reason NodeUnreachable.
              description: "`kubectl get osupgrade dead` names what is in the way."
          - exp_labels: {upgrade: gate, reason: GateUnknown, severity: warning}
            exp_annotations:
              summary: The upgrade gate has waited 30 minutes with the reason GateUnknown.
              description: "`kubectl get osupgrade gate` names what is in the way."
          - exp_labels: {upgrade: offline, reason: ImageUnavailable, severity: warning}
            exp_annotations:
              summary: The upgrade offline has waited 30 minutes with the reason ImageUnavailable.
              description: "`kubectl get osupgrade offline` names what is in the way."

  - name: nodes that time out fire until they are back
    interval: 1m
    input_series:
      - {series: 'osupgrade_nodes{upgrade="fleet",group="canary",state="timed_out"}', values: 0 1x5 0x5}
      - {series: 'osupgrade_nodes{upgrade="fleet",group="default",state="timed_out"}', values: 0 1x5 0x5}
      - {series: 'osupgrade_nodes{upgrade="fleet",group="default",state="failed"}', values: 1x12}
    alert_rule_test:
      - alertname: OSUpgradeNodeNotBack
        eval_time: 4m
        exp_alerts:
          - exp_labels: {upgrade: fleet, severity: critical}
            exp_annotations:
              summary: 2 node(s) of the upgrade fleet missed the progress deadline.
              description: "`kubectl describe osupgrade fleet` names them under Failures."
      - {alertname: OSUpgradeNodeNotBack, eval_time: 9m}

  - name: a follower alone is no leader
    interval: 1m
    input_series:
      - {series: 'osupgrade_leader{instance="a"}', values: 1x10 stale}
      - {series: 'osupgrade_leader{instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: OSUpgradeNoLeader, eval_time: 10m}
      - alertname: OSUpgradeNoLeader
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No osupgrade controller is leading.
              description: No rollout advances, and no node that it cordoned is released.

  - name: nodes on a blocked version fire across a change of leader, until the last has left it
    interval: 1m
    input_series:
      - {series: 'osupgrade_blocked_version_nodes{instance="a",upgrade="fleet",version="v2"}', values: 3 3 3 stale}
      - {series: 'osupgrade_blocked_version_nodes{instance="b",upgrade="fleet",version="v2"}', values: _ _ _ 2x5 stale}
    alert_rule_test:
      - {alertname: OSUpgradeRunningBlockedVersion, eval_time: 4m}
      - alertname: OSUpgradeRunningBlockedVersion
        eval_time: 6m
        exp_alerts:
          - exp_labels: {upgrade: fleet, version: v2, severity: warning}
            exp_annotations:
              summary: 2 node(s) of the upgrade fleet run v2, which the catalog blocks.
              description: "`kubectl get osupgrade fleet` names them."
      - {alertname: OSUpgradeRunningBlockedVersion, eval_time: 10m}
