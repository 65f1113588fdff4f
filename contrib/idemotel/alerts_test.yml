# promtool test rules alerts_test.yml
#
# In each case store a is in trouble, and store b must stay quiet.
rule_files: [alerts.yml]
tests:
  - name: keys that no reconciler settles
    interval: 1m
    input_series:
      - series: 'idemstore_keys{store="a", state="interrupted"}'
        values: 2x20 0x10
      - series: 'idemstore_keys{store="b", state="interrupted"}'
        values: 2x5 0x25
      - series: 'idemstore_keys{store="b", state="completed"}'
        values: 9x30
    alert_rule_test:
      - {alertname: IdemstoreKeysInterrupted, eval_time: 14m}
      - alertname: IdemstoreKeysInterrupted
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, store: a, state: interrupted}
            exp_annotations:
              summary: "Interrupted keys wait to be settled: 2."
      - {alertname: IdemstoreKeysInterrupted, eval_time: 25m}

  - name: a key that stays interrupted
    interval: 1m
    input_series:
      - series: 'idemstore_interrupted_oldest_age_seconds{store="a"}'
        values: 0+60x65 0x5
      - series: 'idemstore_interrupted_oldest_age_seconds{store="b"}'
        values: 0x70
    alert_rule_test:
      - {alertname: IdemstoreInterruptedKeyOld, eval_time: 59m}
      - alertname: IdemstoreInterruptedKeyOld
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: critical, store: a}
            exp_annotations:
              summary: "A key has had an unknown outcome for over an hour. Settle it before it expires."
      - {alertname: IdemstoreInterruptedKeyOld, eval_time: 68m}

  - name: a single failed commit
    interval: 1m
    input_series:
      - series: 'idemstore_commits_total{store="a", outcome="failed"}'
        values: 0x5 1x15
      - series: 'idemstore_commits_total{store="b", outcome="ok"}'
        values: 0+100x20
    alert_rule_test:
      - {alertname: IdemstoreCommitsFailing, eval_time: 5m}
      - alertname: IdemstoreCommitsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, store: a, outcome: failed}
            exp_annotations:
              summary: "The store cannot write. Check the disk or the database."
      - {alertname: IdemstoreCommitsFailing, eval_time: 15m}

  - name: failures, but not callers that leave or a deploy
    interval: 1m
    input_series:
      - series: 'idemstore_answers_total{store="a", outcome="claimed"}'
        values: 0+1000x20
      - series: 'idemstore_answers_total{store="a", outcome="failed"}'
        values: 0+20x20
      - series: 'idemstore_answers_total{store="b", outcome="claimed"}'
        values: 0+1000x20
      - series: 'idemstore_answers_total{store="b", outcome="failed"}'
        values: 0+5x20
      - series: 'idemstore_answers_total{store="b", outcome="canceled"}'
        values: 0+50x20
      - series: 'idemstore_answers_total{store="b", outcome="closed"}'
        values: 0+50x20
    alert_rule_test:
      - {alertname: IdemstoreCallsFailing, eval_time: 4m}
      - alertname: IdemstoreCallsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, store: a}
            exp_annotations:
              summary: "Over 1% of calls get an error from the store, so their work does not run."

  - name: a slow disk
    interval: 1m
    input_series:
      - series: 'idemstore_commit_duration_seconds_bucket{store="a", outcome="ok", le="0.25"}'
        values: 0+90x20
      - series: 'idemstore_commit_duration_seconds_bucket{store="a", outcome="ok", le="1"}'
        values: 0+100x20
      - series: 'idemstore_commit_duration_seconds_bucket{store="a", outcome="ok", le="+Inf"}'
        values: 0+100x20
      - series: 'idemstore_commit_duration_seconds_bucket{store="b", outcome="ok", le="0.25"}'
        values: 0+999x20
      - series: 'idemstore_commit_duration_seconds_bucket{store="b", outcome="ok", le="1"}'
        values: 0+1000x20
      - series: 'idemstore_commit_duration_seconds_bucket{store="b", outcome="ok", le="+Inf"}'
        values: 0+1000x20
    alert_rule_test:
      - {alertname: IdemstoreCommitsSlow, eval_time: 9m}
      - alertname: IdemstoreCommitsSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, store: a, outcome: ok}
            exp_annotations:
              summary: "Over 1% of commits take more than 250 ms."

  - name: a client that reuses keys
    interval: 1m
    input_series:
      - series: 'idemstore_answers_total{store="a", outcome="claimed"}'
        values: 0+100x20
      - series: 'idemstore_answers_total{store="a", outcome="mismatch"}'
        values: 0+10x20
      - series: 'idemstore_answers_total{store="b", outcome="claimed"}'
        values: 0+100x20
      - series: 'idemstore_answers_total{store="b", outcome="mismatch"}'
        values: 0+1x20
    alert_rule_test:
      - {alertname: IdemstoreKeysReused, eval_time: 14m}
      - alertname: IdemstoreKeysReused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, store: a}
            exp_annotations:
              summary: "Over 5% of calls reuse a key for another request."

  - name: sweeps that keep failing, but not one
    interval: 1m
    input_series:
      - series: 'idemstore_sweeps_total{store="a", outcome="failed"}'
        values: 0+1x20
      - series: 'idemstore_sweeps_total{store="b", outcome="failed"}'
        values: 0 1x19
    alert_rule_test:
      - {alertname: IdemstoreSweepsFailing, eval_time: 14m}
      - alertname: IdemstoreSweepsFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, store: a, outcome: failed}
            exp_annotations:
              summary: "Expired records are not being removed. The log has the cause."

  - name: a store that is not watched
    interval: 1m
    input_series:
      - series: 'idemstore_reading_age_seconds{store="a"}'
        values: 0+60x20
      - series: 'idemstore_reading_age_seconds{store="b"}'
        values: 59x20
    alert_rule_test:
      - {alertname: IdemstoreGaugesStale, eval_time: 9m}
      - alertname: IdemstoreGaugesStale
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, store: a}
            exp_annotations:
              summary: "The store has not been read for ten minutes, so interrupted keys may go unnoticed."
