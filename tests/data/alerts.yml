# For `promtool test rules`.
rule_files: [../../packaging/torchbpf.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'torchbpf_findings{kind="deadlock", job_id="1"}', values: 0 1x40}
      - {series: 'torchbpf_findings{kind="stall", activity="idle", job_id="2"}', values: 0 1x40}
      - {series: 'torchbpf_findings{kind="stall", activity="io", job_id="2"}', values: 0x41}
      # This one computes and then writes.
      - {series: 'torchbpf_findings{kind="stall", activity="computing", job_id="3"}', values: 0 1x9 0x30}
      - {series: 'torchbpf_findings{kind="stall", activity="io", job_id="3"}', values: 0x10 1x30}
    promql_expr_test:
      - expr: count by (alertname, job_id) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="TorchJobHung", job_id="1"}', value: 1}
      - expr: count by (alertname, job_id) (ALERTS{alertstate="firing", job_id!="1"})
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="TorchJobStalled", job_id="2"}', value: 1}
      - expr: count by (alertname, job_id) (ALERTS{alertstate="firing", job_id!="1"})
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="TorchJobStalled", job_id="2"}', value: 1}
          - {labels: '{alertname="TorchJobHeldUp", job_id="3"}', value: 1}

  # In world a, rank 1 waits for rank 2 in one group, and so keeps rank 0 waiting in another. World b has a checkpoint,
  # and in world c all wait.
  - interval: 1m
    input_series:
      - {series: 'torchbpf_blind_spots{code="rank_unseen", instance="n1", job_id="1"}', values: 1x40}
      - {series: 'torchbpf_blind_spots{code="rank_unseen", instance="n2", job_id="1"}', values: 1x40}
      - {series: 'torchbpf_collectives_total{world="a", group="dp", rank="0", instance="n1", job_id="1"}', values: 8x40}
      - {series: 'torchbpf_group_wait_seconds{world="a", group="dp", rank="0", instance="n1", job_id="1"}', values: 0+60x40}
      - {series: 'torchbpf_collectives_total{world="a", group="dp", rank="1", instance="n2", job_id="1"}', values: 7x40}
      - {series: 'torchbpf_group_wait_seconds{world="a", group="dp", rank="1", instance="n2", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_collectives_total{world="a", group="tp", rank="1", instance="n2", job_id="1"}', values: 30x40}
      - {series: 'torchbpf_group_wait_seconds{world="a", group="tp", rank="1", instance="n2", job_id="1"}', values: 0+60x40}
      - {series: 'torchbpf_collectives_total{world="a", group="tp", rank="2", instance="n2", job_id="1"}', values: 29x40}
      - {series: 'torchbpf_group_wait_seconds{world="a", group="tp", rank="2", instance="n2", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_collectives_total{world="b", group="0", rank="3", instance="n1", job_id="1"}', values: 5x40}
      - {series: 'torchbpf_group_wait_seconds{world="b", group="0", rank="3", instance="n1", job_id="1"}', values: 0+60x40}
      - {series: 'torchbpf_collectives_total{world="b", group="0", rank="4", instance="n2", job_id="1"}', values: 4x40}
      - {series: 'torchbpf_group_wait_seconds{world="b", group="0", rank="4", instance="n2", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_collectives_total{world="c", group="0", rank="5", instance="n1", job_id="1"}', values: 5x40}
      - {series: 'torchbpf_group_wait_seconds{world="c", group="0", rank="5", instance="n1", job_id="1"}', values: 0+60x40}
      - {series: 'torchbpf_collectives_total{world="c", group="0", rank="6", instance="n2", job_id="1"}', values: 5x40}
      - {series: 'torchbpf_group_wait_seconds{world="c", group="0", rank="6", instance="n2", job_id="1"}', values: 0+60x40}
      - {series: 'torchbpf_rank_active{world="a", rank="1", instance="n2", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_rank_active{world="a", rank="2", instance="n2", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_rank_active{world="b", rank="4", instance="n2", job_id="1"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, world, rank, instance) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="TorchRankLagging", world="a", rank="2", instance="n2"}', value: 1}
          - {labels: '{alertname="TorchRanksAllWait", world="c"}', value: 1}
      - expr: count by (alertname, rank) (ALERTS{alertstate="firing", world="b"})
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="TorchRankHoldsUp", rank="4"}', value: 1}

  # The leaders of two servers await requests. One's follower waits to receive the next, and the other's in an all-reduce.
  - interval: 1m
    input_series:
      - {series: 'torchbpf_blind_spots{code="rank_unseen", instance="n1", job_id="1"}', values: 1x40}
      - {series: 'torchbpf_blind_spots{code="rank_unseen", instance="n2", job_id="1"}', values: 1x40}
      - {series: 'torchbpf_collectives_total{world="idle", group="0", rank="0", instance="n1", job_id="1"}', values: 6x40}
      - {series: 'torchbpf_group_wait_seconds{world="idle", group="0", rank="0", instance="n1", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_rank_active{world="idle", rank="0", instance="n1", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_rank_awaits_requests{world="idle", rank="0", instance="n1", job_id="1"}', values: 1x40}
      - {series: 'torchbpf_collectives_total{world="idle", group="0", rank="1", instance="n2", job_id="1"}', values: 7x40}
      - {series: 'torchbpf_group_wait_seconds{world="idle", group="0", rank="1", instance="n2", job_id="1"}', values: 0+60x40}
      - {series: 'torchbpf_group_receiving{world="idle", group="0", rank="1", instance="n2", job_id="1"}', values: 1x40}
      - {series: 'torchbpf_collectives_total{world="dropped", group="0", rank="0", instance="n1", job_id="1"}', values: 6x40}
      - {series: 'torchbpf_group_wait_seconds{world="dropped", group="0", rank="0", instance="n1", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_rank_active{world="dropped", rank="0", instance="n1", job_id="1"}', values: 0x40}
      - {series: 'torchbpf_rank_awaits_requests{world="dropped", rank="0", instance="n1", job_id="1"}', values: 1x40}
      - {series: 'torchbpf_collectives_total{world="dropped", group="0", rank="1", instance="n2", job_id="1"}', values: 7x40}
      - {series: 'torchbpf_group_wait_seconds{world="dropped", group="0", rank="1", instance="n2", job_id="1"}', values: 0+60x40}
      - {series: 'torchbpf_group_receiving{world="dropped", group="0", rank="1", instance="n2", job_id="1"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, world, rank) (ALERTS{alertstate="firing"})
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="TorchRankLagging", world="dropped", rank="0"}', value: 1}
          - {labels: '{alertname="TorchRankHoldsUp", world="dropped", rank="0"}', value: 1}

  # Of two targets that go down, one was a daemon.
  - interval: 1m
    input_series:
      - {series: 'torchbpf_still_seconds{job_id="1"}', values: 0 120+60x40}
      - {series: 'torchbpf_still_seconds{job_id="2"}', values: 0 120+60x20 0x20}
      - {series: 'torchbpf_jobs{job="nodes", instance="n1"}', values: 1x2}
      - {series: 'up{job="nodes", instance="n1"}', values: 1x2 0x40}
      - {series: 'up{job="nodes", instance="n2"}', values: 1x2 0x40}
    promql_expr_test:
      - expr: count by (alertname, instance, job_id) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="TorchbpfDown", instance="n1"}', value: 1}
      - expr: count by (alertname, instance, job_id) (ALERTS{alertstate="firing"})
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="TorchbpfDown", instance="n1"}', value: 1}
          - {labels: '{alertname="TorchJobStandsStill", job_id="1"}', value: 1}

  # Rank 1 of the world "a" never waits, while rank 0 does half of the time. The ranks of "b" wait alike.
  - interval: 1m
    input_series:
      - {series: 'torchbpf_rank_time_seconds_total{world="a", rank="0", job_id="a", state="collectives"}', values: 0+30x60}
      - {series: 'torchbpf_rank_time_seconds_total{world="a", rank="0", job_id="a", state="other"}', values: 0+30x60}
      - {series: 'torchbpf_collectives_total{world="a", rank="0", job_id="a", group="0"}', values: 0+100x60}
      - {series: 'torchbpf_rank_time_seconds_total{world="a", rank="1", job_id="a", state="collectives"}', values: 0+0x60}
      - {series: 'torchbpf_rank_time_seconds_total{world="a", rank="1", job_id="a", state="other"}', values: 0+60x60}
      - {series: 'torchbpf_collectives_total{world="a", rank="1", job_id="a", group="0"}', values: 0+100x60}
      - {series: 'torchbpf_rank_time_seconds_total{world="b", rank="0", job_id="b", state="collectives"}', values: 0+30x60}
      - {series: 'torchbpf_rank_time_seconds_total{world="b", rank="0", job_id="b", state="other"}', values: 0+30x60}
      - {series: 'torchbpf_collectives_total{world="b", rank="0", job_id="b", group="0"}', values: 0+100x60}
      - {series: 'torchbpf_rank_time_seconds_total{world="b", rank="1", job_id="b", state="collectives"}', values: 0+24x60}
      - {series: 'torchbpf_rank_time_seconds_total{world="b", rank="1", job_id="b", state="other"}', values: 0+36x60}
      - {series: 'torchbpf_collectives_total{world="b", rank="1", job_id="b", group="0"}', values: 0+100x60}
    promql_expr_test:
      - expr: count by (alertname, world, rank) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
      - expr: count by (alertname, world, rank) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="TorchRankStraggles", world="a", rank="1"}', value: 1}
