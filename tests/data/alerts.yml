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
