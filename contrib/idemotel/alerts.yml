# Prometheus alert rules for package idemotel. Tested by alerts_test.yml.
#
# Each alert is per instance, since replicas with their own files have their own keys.
groups:
  - name: idemstore
    rules:
      - alert: IdemstoreKeysInterrupted
        expr: idemstore_keys{state="interrupted"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Interrupted keys wait to be settled: {{ $value }}."

      # An interrupted key expires like any other, and its work can then run again.
      # Keep this threshold well under your shortest TTL.
      - alert: IdemstoreInterruptedKeyOld
        expr: idemstore_interrupted_oldest_age_seconds > 3600
        labels:
          severity: critical
        annotations:
          summary: "A key has had an unknown outcome for over an hour. Settle it before it expires."

      - alert: IdemstoreCommitsFailing
        expr: increase(idemstore_commits_total{outcome="failed"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "The store cannot write. Check the disk or the database."

      - alert: IdemstoreCallsFailing
        expr: |
          sum without (outcome) (rate(idemstore_answers_total{outcome="failed"}[5m]))
            / sum without (outcome) (rate(idemstore_answers_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Over 1% of calls get an error from the store, so their work does not run."

      - alert: IdemstoreCommitsSlow
        expr: histogram_quantile(0.99, rate(idemstore_commit_duration_seconds_bucket{outcome="ok"}[5m])) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of commits take more than 250 ms."

      - alert: IdemstoreKeysReused
        expr: |
          sum without (outcome) (rate(idemstore_answers_total{outcome="mismatch"}[5m]))
            / sum without (outcome) (rate(idemstore_answers_total[5m])) > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over 5% of calls reuse a key for another request."

      - alert: IdemstoreSweepsFailing
        expr: increase(idemstore_sweeps_total{outcome="failed"}[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Expired records are not being removed. The log has the cause."

      # Keep this threshold above Options.WatchInterval.
      - alert: IdemstoreGaugesStale
        expr: idemstore_reading_age_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: "The store has not been read for ten minutes, so interrupted keys may go unnoticed."
