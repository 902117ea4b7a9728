# Prometheus rules for torchbpf's daemon. Add this file to rule_files.
groups:
  - name: torchbpf
    rules:
      - alert: TorchJobHung
        expr: torchbpf_findings{kind=~"deadlock|mismatch|abandoned"} > 0
        labels:
          severity: page
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} on {{ $labels.instance }} cannot go on: {{ $labels.kind }}"
          description: "Read its incident on that host with: torchbpf analyze /var/lib/torchbpf/incident-*-job{{ $labels.job_id }}-*.json"

      # The daemon's threshold has passed already. With its default, this still pages before NCCL's ten minutes are up.
      - alert: TorchJobStalled
        expr: torchbpf_findings{kind="stall", activity="idle"} > 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} on {{ $labels.instance }} waits for something that does nothing"

      # A checkpoint, an evaluation on one rank or a compilation.
      - alert: TorchJobHeldUp
        expr: sum without (activity) (torchbpf_findings{kind="stall"}) > 0 and sum without (activity) (max_over_time(torchbpf_findings{kind="stall", activity!="idle"}[3m])) > 0
        for: 30m
        labels:
          severity: page
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} on {{ $labels.instance }} has waited half an hour for work that goes on"

      - alert: TorchbpfCannotSee
        expr: torchbpf_blind_spots{code!="rank_unseen"} > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "A hang of job {{ $labels.job_id }} on {{ $labels.instance }} could go unseen: {{ $labels.code }}"

      - alert: TorchbpfNotWorking
        expr: torchbpf_pulse_age_seconds > 60 or increase(torchbpf_incident_failures_total[15m]) > 0
        labels:
          severity: ticket
        annotations:
          summary: "The daemon on {{ $labels.instance }} is stuck, or cannot save incidents. See its log."
