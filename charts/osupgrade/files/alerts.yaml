# Every rule aggregates the pod away, so that a change of leader does not start its clock again.
groups:
  - name: osupgrade
    rules:
      - alert: OSUpgradeHalted
        expr: max by (upgrade) (osupgrade_info{phase="Halted"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The upgrade {{ $labels.upgrade }} has halted.
          description: "`kubectl get osupgrade {{ $labels.upgrade }}` says why."

      # Only a freeze, a window, an approval, a soak and the delay between nodes are planned waits.
      # A reason that a later release adds is not, so it alerts.
      - alert: OSUpgradeBlocked
        expr: max by (upgrade, reason) (osupgrade_wait{reason!~"Frozen|OutsideWindow|ApprovalRequired|Soaking|DelayBetweenNodes"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The upgrade {{ $labels.upgrade }} has waited 30 minutes with the reason {{ $labels.reason }}.
          description: "`kubectl get osupgrade {{ $labels.upgrade }}` names what is in the way."

      # This also catches a rollout whose phase or reason keeps changing while no node gets done.
      - alert: OSUpgradeStalled
        expr: |
          max by (upgrade) (osupgrade_info{phase=~"Pending|Progressing|Waiting"}) == 1
          unless max by (upgrade) (osupgrade_wait{reason=~"Frozen|OutsideWindow|ApprovalRequired|Soaking|DelayBetweenNodes"}) == 1
          unless
            max by (upgrade) (sum by (upgrade, instance) (osupgrade_nodes{state="done"}))
          != max by (upgrade) (sum by (upgrade, instance) (osupgrade_nodes{state="done"} offset 10m))
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The upgrade {{ $labels.upgrade }} has finished no node for two hours.
          description: "`kubectl get osupgrade {{ $labels.upgrade }}` says what it waits for."

      - alert: OSUpgradeNodeNotBack
        expr: max by (upgrade) (sum by (upgrade, instance) (osupgrade_nodes{state="timed_out"})) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} node(s) of the upgrade {{ $labels.upgrade }} missed the progress deadline."
          description: "`kubectl describe osupgrade {{ $labels.upgrade }}` names them under Failures."

      - alert: OSUpgradeRunningBlockedVersion
        expr: max by (upgrade, version) (osupgrade_blocked_version_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} node(s) of the upgrade {{ $labels.upgrade }} run {{ $labels.version }}, which the catalog blocks."
          description: "`kubectl get osupgrade {{ $labels.upgrade }}` names them."

      - alert: OSUpgradeNoLeader
        expr: absent(osupgrade_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No osupgrade controller is leading.
          description: No rollout advances, and no node that it cordoned is released.
