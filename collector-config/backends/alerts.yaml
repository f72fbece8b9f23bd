# Each sample of an agentic metric is an amount, so the rules add them up with sum_over_time.
# The first two wait for ten dispatches, so that one failure on a quiet day pages nobody.
groups:
  - name: agentic
    rules:
      - alert: DispatchSuccessBelowSLO
        expr: |
          1 - sum by (source, project) (sum_over_time(agentic_dispatches{outcome="failed"}[1d]))
            / (sum by (source, project) (sum_over_time(agentic_dispatches{outcome=~"success|failed"}[1d])) >= 10)
          < 0.98
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the last day's dispatches in {{ $labels.project }}
            succeeded; the objective is 98%.

      - alert: FallbackRateHigh
        expr: |
          sum by (source, project) (sum_over_time(agentic_fallbacks[7d]))
            / (sum by (source, project) (sum_over_time(agentic_dispatches[7d])) >= 10)
          > 0.30
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the last week's dispatches in {{ $labels.project }}
            fell back to a stand-in agent; the limit is 30%.

      # Three days let a laptop stay shut over a weekend. A machine is forgotten after 30.
      - alert: MachineSilent
        expr: |
          time() - max by (machine, user) (max_over_time(otel_bridge_watch_heartbeat_seconds[30d]))
          > 3 * 86400
        labels:
          severity: warning
        annotations:
          summary: >-
            Machine {{ $labels.machine }}{{ with $labels.user }} of {{ . }}{{ end }} has sent
            nothing for {{ $value | humanizeDuration }}.

      # It ends once the task has been silent for --settle, by default 15 minutes.
      - alert: AgentStuck
        expr: max by (machine, user) (otel_bridge_watch_open_call_seconds) > 600
        labels:
          severity: warning
        annotations:
          summary: >-
            A tool call on machine {{ $labels.machine }}{{ with $labels.user }} of {{ . }}{{ end }}
            has had no result for {{ $value | humanizeDuration }}.

  # Prometheus can lose samples that it has acknowledged if two requests of old data reach it
  # while it is empty. Once it has a current sample, old data go another way, which is safe.
  - name: clock
    interval: 1s
    rules:
      - record: otel_bridge_clock
        expr: vector(1)
