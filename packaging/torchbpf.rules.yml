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
          description: "Read its incident on that host with: torchbpf incidents {{ $labels.job_id }}"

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

      # No cause is known, and one long call looks the same.
      - alert: TorchJobStandsStill
        expr: torchbpf_still_seconds > 0
        for: 30m
        labels:
          severity: page
        annotations:
          summary: "Nothing has moved for half an hour in job {{ $labels.job_id }} of {{ $labels.user }} on {{ $labels.instance }}"
          description: "See where its threads are on that host with: torchbpf incidents {{ $labels.job_id }}"

      # Across hosts: a rank that has issued fewer collectives than others of a group, and waits in no group itself.
      # The value is how long they have waited. A rank that has not joined at all has no series; gather finds it.
      # The leader of an idle server does not lag, as long as the other ranks only wait to receive.
      - record: torchbpf:rank_lag_seconds
        expr: >
          max without (group) (
            (torchbpf_collectives_total
              < on (world, slurm_job, group) group_left () max by (world, slurm_job, group) (torchbpf_collectives_total))
            * 0 + on (world, slurm_job, group) group_left () (max by (world, slurm_job, group) (torchbpf_group_wait_seconds) > 1)
          )
          unless on (world, slurm_job, rank) torchbpf_group_wait_seconds > 1
          unless on (world, slurm_job, rank) (
            torchbpf_rank_awaits_requests == 1
            unless on (world, slurm_job) (torchbpf_group_wait_seconds > 1 unless torchbpf_group_receiving == 1)
          )

      # A job of one host has a finding instead.
      - alert: TorchRankLagging
        expr: >
          torchbpf:rank_lag_seconds > 120
          and on (instance, job_id) torchbpf_blind_spots{code="rank_unseen"}
          and on (instance, job_id, rank) max_over_time(torchbpf_rank_active[2m]) == 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: "Rank {{ $labels.rank }} of {{ $labels.user }}'s job, on {{ $labels.instance }}, does nothing while the others wait for it"
          description: "Find its line with torchbpf gather, or give torchbpf analyze the incidents of the job's nodes."

      - alert: TorchRankHoldsUp
        expr: torchbpf:rank_lag_seconds > 1800 and on (instance, job_id) torchbpf_blind_spots{code="rank_unseen"}
        labels:
          severity: page
        annotations:
          summary: "Rank {{ $labels.rank }} of {{ $labels.user }}'s job, on {{ $labels.instance }}, has held the others up for half an hour"

      # A mismatch between hosts, or the network.
      - alert: TorchRanksAllWait
        expr: >
          min by (world, slurm_job, user) (max without (group) (torchbpf_group_wait_seconds)
            and on (instance, job_id) torchbpf_blind_spots{code="rank_unseen"}) > 120
        for: 3m
        labels:
          severity: page
        annotations:
          summary: "Every rank that is scraped of {{ $labels.user }}'s job at {{ $labels.world }} waits for the others"
          description: "Find out why with torchbpf gather, or give torchbpf analyze the incidents of the job's nodes."

      # Each inspection is one sample, so the window is long: half an hour has about ninety.
      - record: torchbpf:rank_time_share
        expr: >
          rate(torchbpf_rank_time_seconds_total[30m])
          / ignoring (state) group_left () sum without (state) (rate(torchbpf_rank_time_seconds_total[30m]))

      # The rank that the others wait for is the one that waits least. A job that stands still has alerts of its own.
      - alert: TorchRankStraggles
        expr: >
          0.3 < - torchbpf:rank_time_share{state="collectives"}
            + on (world, slurm_job, user) group_left () quantile by (world, slurm_job, user) (0.75, torchbpf:rank_time_share{state="collectives"})
          and on (instance, job_id, rank) rate(torchbpf_collectives_total[5m]) > 0
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: "Rank {{ $labels.rank }} of {{ $labels.user }}'s job, on {{ $labels.instance }}, keeps the others waiting"
          description: "Find its line with: torchbpf gather --slow, or on one host with: torchbpf slow --pid {{ $labels.job_id }}"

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

      # A target counts by the name of its scrape job, or because it was a daemon in the last week.
      - alert: TorchbpfDown
        expr: up{job="torchbpf"} == 0 or (up == 0 and on (job, instance) count_over_time(torchbpf_jobs[7d]))
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer, so hangs there go unseen. See: systemctl status torchbpf"
