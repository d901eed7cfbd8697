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

      # A wait for a window, an approval or a soak has the phase Waiting, and is no stall.
      - alert: OSUpgradeStalled
        expr: |
          max by (upgrade) (osupgrade_info{phase=~"Pending|Progressing"}) == 1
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

      - alert: OSUpgradeNoLeader
        expr: absent(osupgrade_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No osupgrade controller is leading.
          description: No rollout advances, and no node that it cordoned is released.
